"""TVM's non-maximum suppressions. They need a loop, which no operator has, so a call of one stands
for an expression in the language. Each function here gives that text, for its attributes.
"""

from typing import Literal

from twinvm.ir.operator import Operator

_GREEDY = """
  let %low = minimum(%corners[..., :2], %corners[..., 2:]);
  let %high = maximum(%corners[..., :2], %corners[..., 2:]);
  let %areas = prod(%high - %low, axis=[3]);
  let %places = cumsum(ones_like(cast(%eligible, "int32")), axis=2, exclusive=True);
  let (%kept, _, _) = loop (%kept = zeros_like(%eligible), %left = %eligible, %round = 0i64)
    while (%round != %most && any(%left)) {
      let %best = argmax(cast(%left, "int32"), axis=[2], keepdims=True);
      let %is_best = %left & (%places == %best);
      let %from = maximum(%low, take(%low, %best, axis=2, batch_dims=2));
      let %to = minimum(%high, take(%high, %best, axis=2, batch_dims=2));
      let %shared = prod(maximum(%to - %from, 0f), axis=[3]);
      let %union = %areas + take(%areas, %best, axis=2, batch_dims=2) - %shared;
      let %own = take(%classes, %best, axis=2, batch_dims=2);
      let %is_near = (%union > 0f) & (%shared / %union >= %overlap);
      let %is_rival = (%own >= 0f) & ((%classes == %own) | %across);
      (%kept | %is_best, %left & ~%is_best & ~(%is_near & %is_rival), %round + 1i64)
    };
"""
"""Keeps up to `%most` of the `%eligible` boxes, which are (images, lists, boxes), best first."""


def non_max_suppression(
    data: str,
    valid_count: str,
    indices: str,
    max_output_size: str,
    iou_threshold: str,
    *,
    force_suppress: bool = False,
    top_k: int = -1,
    coord_start: int = 2,
    score_index: int = 1,
    id_index: int = 0,
    return_indices: bool = True,
    invalid_to_bottom: bool = False,
) -> str:
    if return_indices:
        result = f"""
          let %found = where(%stays, take({indices}, %order, axis=1, batch_dims=1), -1);
          let %packed = take(%found, argsort(%found < 0, axis=1), axis=1, batch_dims=1);
          (%packed, sum(cast(%found >= 0, "int32"), axis=[1], keepdims=True))"""
    elif invalid_to_bottom:
        result = """
          let %stays = %stays & (%rows[..., 0] >= 0f);
          let %found = where(%stays[..., None], %rows, -1f);
          take(%found, argsort(~%stays, axis=1), axis=1, batch_dims=1)"""
    else:
        result = "where(%stays[..., None], %rows, -1f)"
    classes = f"%rows[:, None, :, {id_index}]" if id_index >= 0 else "zeros_like(%corners[..., 0])"
    return f"""
      ({data} : Tensor[(?, ?, ?), float32]);
      ({valid_count} : Tensor[(?), int32]);
      let %most = cast(reshape({max_output_size}, newshape=[]), "int64");
      let %overlap = reshape({iou_threshold}, newshape=[]);
      let %scores = {data}[..., {score_index}];
      let %numbers = cumsum(ones_like(cast(%scores, "int32")), axis=1, exclusive=True);
      let %is_valid = %numbers < {valid_count}[:, None];
      let %by_score = argsort(where(%is_valid, %scores, -inff), axis=1, is_ascend=False);
      let %order = where(%overlap > 0f, %by_score, %numbers);
      let %rows = take({data}, %order, axis=1, batch_dims=1);
      let %is_top = %is_valid & ({top_k <= 0} | (%numbers < {top_k}));
      let %eligible = (%is_top & (%rows[..., {score_index}] > 0f) & (%overlap > 0f))[:, None];
      let %corners = %rows[:, None, :, {coord_start}:{coord_start + 4}];
      let %classes = {classes};
      let %across = {force_suppress};
      {_GREEDY}
      let %has_room = sum(cast(%kept, "int64"), axis=[2]) != %most;
      let %unscored = %is_top & ~%eligible[:, 0] & %has_room;
      let %stays = where(%overlap > 0f, %kept[:, 0] | %unscored, %is_valid);
      {result}"""


def all_class_non_max_suppression(
    boxes: str,
    scores: str,
    max_output_boxes_per_class: str,
    iou_threshold: str,
    score_threshold: str,
    *,
    output_format: Literal["onnx"] = "onnx",
) -> str:
    return f"""
      ({boxes} : Tensor[(?, ?, 4), float32]);
      ({scores} : Tensor[(?, ?, ?), float32]);
      let %limit = cast(reshape({max_output_boxes_per_class}, newshape=[]), "int64");
      let %most = where(%limit > 0i64, %limit, -1i64);
      let %overlap = reshape({iou_threshold}, newshape=[]);
      let %order = argsort({scores}, axis=2, is_ascend=False, dtype="int64");
      let %sorted = gather({scores}, %order, axis=2);
      let %eligible = (%sorted > reshape({score_threshold}, newshape=[])) & (%overlap > 0f);
      let %corners = take({boxes}, %order, axis=1, batch_dims=1);
      let %classes = zeros_like(%sorted);
      let %across = True;
      {_GREEDY}
      let %image = cumsum(ones_like(%order), axis=0, exclusive=True);
      let %class = cumsum(ones_like(%order), axis=1, exclusive=True);
      let %triples = where(%kept[..., None], stack((%image, %class, %order), axis=3), 0i64);
      let %packing = argsort(reshape(~%kept, newshape=[-1]));
      let %count = reshape(sum(cast(%kept, "int64")), newshape=[1]);
      (take(reshape(%triples, newshape=[-1, 3]), %packing, axis=0), %count)"""


SUPPRESSIONS = {
    f"vision.{each.__name__}": Operator(f"vision.{each.__name__}", each)
    for each in (non_max_suppression, all_class_non_max_suppression)
}
"""Each takes the names of the variables that hold its arguments."""
