"""PyTorch's programs, through `torch.compile` and `torch.export`, against PyTorch itself."""

import copy
import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pages
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim, export
from torch.testing import assert_close

import twinvm as tw
from twinvm import api

OPTIONS = {"threads": 1}


@pytest.fixture(autouse=True)
def compilations(monkeypatch):
    """The modules that the backend has compiled. Without any, PyTorch would be judging itself."""
    modules, compile_ = [], api.compile
    monkeypatch.setattr(api, "compile", lambda m, **k: modules.append(m) or compile_(m, **k))
    torch.manual_seed(0)
    torch.compiler.reset()
    return modules


def compiled(model, **more):
    return torch.compile(model, backend="twinvm", fullgraph=True, options=OPTIONS, **more)


class Net(nn.Module):
    def __init__(self, forward, *parts):
        super().__init__()
        self.run, self.parts = forward, nn.ModuleList(parts)

    def forward(self, x):
        return self.run(x, *self.parts)


def decoder(x, embed, project, norm):
    h = norm(embed(x))
    q, k, v = project(h).view(*x.shape, 3, 2, 4).permute(2, 0, 3, 1, 4)
    angles = torch.arange(x.shape[1])[:, None] * 0.1 ** torch.arange(4)
    q = q * angles.cos() + torch.cat([-q[..., 2:], q[..., :2]], -1) * angles.sin()
    attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
    return (attended.transpose(1, 2).flatten(2) @ embed.weight.T).log_softmax(-1)


def recurrent(x, cell):
    state = None
    for step in x.unbind(2):
        state = cell(step, state)
    return state


def u_net(x, down, norm, up):
    low = F.silu(norm(down(F.pad(x, [1] * 4, "reflect"))))
    return torch.cat([up(low), F.interpolate(low, scale_factor=2, mode="bilinear")], 1)


def experts(x, gate):
    weights, chosen = gate(x).softmax(-1).topk(2)
    return torch.zeros(len(x), 5).scatter_add(1, chosen, weights).cumsum(1), chosen


def branching(x):
    return torch.cond(x.sum() > 0, lambda x: x.var(0) + 1, lambda x: x.amax(0).erf(), [x])


def floats(*shape):
    return lambda n: torch.randn([n if size == "n" else size for size in shape])


MODELS = {
    "mlp": (lambda: nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.Linear(8, 2)), floats("n", 4)),
    "cnn": (
        lambda: nn.Sequential(
            *(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU6(), nn.MaxPool2d(2, ceil_mode=True)),
            *(nn.AdaptiveAvgPool2d(1), nn.Flatten()),
        ),
        floats("n", 3, 7, 7),
    ),
    "encoder": (lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), floats(2, "n", 8)),
    "decoder": (
        lambda: Net(decoder, nn.Embedding(11, 8), nn.Linear(8, 24), nn.RMSNorm(8)),
        lambda n: torch.randint(11, (2, n)),
    ),
    "recurrent": (lambda: Net(recurrent, nn.GRUCell(3, 4)), floats("n", 3, 2)),
    "u_net": (
        lambda: Net(
            u_net, nn.Conv2d(2, 4, 3, 2), nn.GroupNorm(2, 4), nn.ConvTranspose2d(4, 1, 2, 2)
        ),
        floats("n", 2, 4, 4),
    ),
    "audio": (
        lambda: nn.Sequential(
            nn.Conv1d(4, 4, 3, dilation=2, groups=2), nn.GLU(1), nn.AvgPool1d(2, 1)
        ),
        lambda n: torch.randn(1, 4, n + 6),
    ),
    "experts": (lambda: Net(experts, nn.Linear(4, 5)), floats("n", 4)),
    "branching": (lambda: Net(branching), floats("n", 3)),
    "bfloat16": (
        lambda: nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), nn.Tanh()).bfloat16(),
        lambda n: torch.randn(n, 4).bfloat16(),
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_module_compiles_once_for_every_size(name, compilations):
    make, given = MODELS[name]
    model = make().eval()
    ours = compiled(model, dynamic=True)
    with torch.no_grad():
        for x in (given(13), given(15)):
            assert_close(ours(x), model(x))
    assert len(compilations) == 1


def test_training_sees_each_update_and_keeps_its_buffers(compilations):
    def forward(x, conv, norm):
        tokens = F.max_pool2d(norm(conv(x)), 2)
        return F.scaled_dot_product_attention(tokens, tokens, tokens).square().mean()

    model = Net(forward, nn.Conv2d(3, 2, 1), nn.BatchNorm2d(2))
    twin, x = copy.deepcopy(model), torch.randn(3, 3, 4, 4)
    for each, run in ((model, model), (twin, compiled(twin))):
        optimizer = torch.optim.SGD(each.parameters(), 0.1)
        for _ in range(3):
            optimizer.zero_grad()
            run(x).backward()
            optimizer.step()
    assert_close(twin.state_dict(), model.state_dict())
    assert compilations


def test_changed_inputs_and_views_are_as_in_pytorch():
    def change(x, y):
        x[1:].mul_(2)
        made = y.T + 1
        return x[1:, 1], made, made[1:], y.clone()

    given = torch.randn(3, 2), torch.randn(2, 3)
    own = copy.deepcopy(given)
    found = compiled(change)(*own)
    assert_close((found, own), (change(*given), given), check_stride=True)
    found[0].zero_(), found[2].zero_(), found[3].zero_()
    assert not own[0][1:, 1].any() and not found[1][1:].any() and own[1].all()


def test_python_numbers_are_inputs_and_results(compilations):
    def scaled(x, factor, count):
        return (x * factor + count)[:count], x.shape[0] * 2

    ours, x = compiled(scaled, dynamic=True), torch.randn(5)
    for numbers in ((0.5, 2), (0.25, 3)):
        assert_close(ours(x, *numbers), scaled(x, *numbers))
    assert len(compilations) == 1


def test_dropout_follows_pytorchs_seed():
    drop, x = compiled(nn.Dropout(0.25)), torch.ones(2000)
    draws = [(torch.manual_seed(seed), drop(x))[1] for seed in (1, 1, 2)]
    assert draws[0].equal(draws[1]) and not draws[0].equal(draws[2])
    assert abs(draws[0].mean() - 1) < 0.05 and len(draws[0].unique()) == 2


def test_a_refusal_names_the_operator():
    with pytest.raises(Exception, match=r"(?s)linalg_det.*torch.compiler.disable"):
        compiled(torch.linalg.det)(torch.eye(2))


def saved(program):
    torch.export.save(program, file := io.BytesIO())
    return file.getvalue()


@pytest.fixture(scope="module")
def counting():
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc, self.calls = nn.Linear(2, 2), nn.Buffer(torch.zeros(()))

        def forward(self, x, scale):
            self.calls += 1
            rows = x[: x.shape[0] // 2] if x.shape[0] % 2 == 0 else x
            return {"y": self.fc(rows[rows[:, 0] > 0]) * self.calls * scale}

    model, sizes = Counting(), ({0: Dim.DYNAMIC(max=8)}, None)
    return model, export(model, (torch.ones(4, 2), 3), dynamic_shapes=sizes)


@pytest.mark.parametrize("form", [lambda program: program, saved], ids=["object", "file"])
def test_an_exported_program_keeps_its_state_and_its_assumptions(counting, form):
    model, program = counting
    with pytest.raises(tw.LoadError, match="keeps state"):
        tw.load(form(program))
    module = tw.load(form(program), state="carry", weights=["fc.bias"])
    stream, x = tw.Stream(tw.interpret(module)), torch.randn(6, 2).abs()
    assert module.output_names == ("y",)
    eager = copy.deepcopy(model)
    for _ in range(2):
        assert np.allclose(
            stream(x, *module.weights.values()), eager(x, 3)["y"].detach(), atol=1e-5
        )
    for rows, message in ((5, "% 2"), (10, "range")):
        with pytest.raises(tw.ShapeError, match=message):
            tw.interpret(module)(np.ones((rows, 2)), np.ones(2), (0,))


@pytest.mark.parametrize("form", [lambda program: program, saved], ids=["object", "file"])
def test_results_and_errors_have_the_models_names(form):
    def forward(ids, embed):
        rows = embed(ids)
        return rows.exp(), {"absent": None, "exp": -rows, "past": [rows + 1, rows + 2]}

    model, ids = Net(forward, nn.Embedding(3, 2)), torch.tensor([2])
    module = tw.load(form(export(model, (ids,))))
    assert module.output_names == ("exp", "1.exp", "1.past.0", "1.past.1")
    assert np.allclose(tw.interpret(module)(ids)[1], model(ids)[1]["exp"].detach())
    with pytest.raises(tw.BoundsError, match=r"`aten\.embedding\.default` index 3"):
        tw.interpret(module)(ids + 1)
    assert tw.digest(ids) == tw.digest(ids.numpy())


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.out = nn.Embedding(3, 2, padding_idx=1), nn.Linear(2, 3, bias=False)
        self.out.weight = self.embed.weight = nn.Parameter(torch.randn(3, 2))

    def forward(self, ids):
        rows = self.embed(ids)
        with torch.no_grad():
            gain = rows.max(1, keepdim=True).values
        hidden = self.out(rows * rows.detach() * gain)
        steep = F.elu(hidden * 1e3) / 1e3 + F.softplus(hidden, beta=1e3)
        queries, mask = rows[None, None], torch.ones(3, 3, dtype=torch.bool).tril(-1)
        attended = F.scaled_dot_product_attention(queries, queries, queries, mask)
        norms = (rows.norm(p, 0) for p in (0, 1, 3, torch.inf))
        return sum(each.sin().sum() for each in (steep, attended, torch.cdist(rows, rows), *norms))


def test_a_gradient_stops_and_is_shared_as_in_pytorch(recwarn):
    model, ids = Tied(), torch.tensor([2, 1, 0])
    program = export(model, (ids,))
    net = tw.load(saved(program), weights="*")
    assert list(net.weights) == ["embed.weight"]
    assert not [each for each in recwarn if "oneDNN" in str(each.message)]
    text = 'import "net" as net  def @main(%w, %ids) { grad(fn (%w) { @net.main(%ids, %w) })(%w) }'
    gradient = tw.interpret(tw.parse(text, imports={"net": net}))(*net.weights.values(), ids)
    model(ids).backward()
    assert np.allclose(gradient, model.embed.weight.grad, rtol=1e-3, atol=1e-4)
    assert np.allclose(tw.interpret(net)(ids, *net.weights.values()), model(ids).item(), atol=1e-3)
    with pytest.raises(tw.ArgumentError, match="are tied"):
        tw.load(program, weights=["out.weight", "embed.weight"])


def test_a_changed_input_is_refused():
    with pytest.raises(tw.LoadError, match="changes its input 'x'"):
        tw.load(export(Net(lambda x: x.add_(1) * 2), (torch.ones(2),)))


def replacing(content, member, change):
    with (
        zipfile.ZipFile(io.BytesIO(content)) as old,
        zipfile.ZipFile(out := io.BytesIO(), "w") as new,
    ):
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name.endswith(member) else old.read(name))
    return out.getvalue()


def test_a_file_runs_no_code(counting, tmp_path):
    content, mark = saved(counting[1]), tmp_path / "mark"
    code = json.dumps(f"open({str(mark)!r}, 'w')")[1:-1].encode()
    edits = [
        ("model.json", b"Symbol(", code + b"+Symbol(", "the size"),
        ("model.json", b'"x"', b'"x=' + code + b'"', "the name"),
        ("model.json", b"torch.ops.aten.linear.default", b"torch.os.system", "a call of"),
        ("model.json", b'"guards_code": [', b'"guards_code": ["' + code + b'", ', "assumption"),
        ("weights_config.json", b'"use_pickle": false', b'"use_pickle": true', "the pickled"),
    ]
    for member, old, new, message in edits:
        with pytest.raises(tw.LoadError, match=message):
            tw.load(replacing(content, member, lambda text: text.replace(old, new)), state="reset")  # noqa: B023
    pickled = b"cbuiltins\neval\n(V" + code + b"\ntR."
    tw.load(replacing(content, "sample_inputs/model.pt", lambda _: pickled), state="reset")
    assert not mark.exists()
    with pytest.raises(tw.LoadError, match="not a whole exported program"):
        tw.load(content[:-40])


def test_the_examples_in_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pages.run_page(Path(__file__).parents[2] / "docs" / "pytorch.md")
