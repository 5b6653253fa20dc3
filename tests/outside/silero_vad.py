"""Streams a recording through each ONNX file of Silero VAD, beside ONNX Runtime.

Install the models with `pip install --no-deps silero-vad`, and then run
`python -m tests.outside.silero_vad RECORDING.wav`. The recording must be 16-bit and 16 kHz.
"""

import wave
from importlib import metadata

import click
import numpy as np
import onnxruntime

import twinvm as tw

TOLERANCE = 1e-4
"""Of a probability, and relative for the state."""


def read(path):
    with wave.open(path) as recording:
        if (recording.getsampwidth(), recording.getframerate()) != (2, 16000):
            raise click.ClickException("the recording must be 16-bit and 16 kHz")
        samples = np.frombuffer(recording.readframes(recording.getnframes()), "<i2")
        return samples[:: recording.getnchannels()].astype("float32") / 32768


def frames(audio, rate):
    """Each has 32 ms, after the last 4 ms of the one before."""
    step, context = rate * 32 // 1000, rate * 4 // 1000
    audio = np.pad(audio[:: 16000 // rate], (context, 0))
    return np.lib.stride_tricks.sliding_window_view(audio, context + step)[::step].copy()


def streamed(run, names, audio, rate, batch):
    """The probabilities and the last state, with the state of each call passed to the next."""
    rows, found = frames(audio, rate), []
    if "h" in names:  # This file takes many frames of one stream at a time.
        state = [np.zeros((1, 1, 128), "float32")] * 2
        calls = [{"input": block} for block in np.array_split(rows, 7 * batch)]
    else:
        state = [np.zeros((2, batch, 128), "float32")]
        streams = np.stack([np.roll(rows, 20 * k, 0) for k in range(batch)], 1)
        calls = [{"input": each, "sr": np.array(rate)} for each in streams]
    for feed in calls:
        feed |= zip((name for name in names if name not in feed), state, strict=True)
        speech, *state = run({name: feed[name] for name in names})
        found.append(speech.ravel())
    return np.concatenate(found), np.stack(state)


@click.command(help=__doc__)
@click.argument("recording", type=click.Path(exists=True, dir_okay=False))
def main(recording):
    audio, failures = read(recording), 0
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    for file in (each for each in metadata.files("silero-vad") if each.suffix == ".onnx"):
        peer = onnxruntime.InferenceSession(file.locate(), options)
        program = tw.compile(tw.load(file.locate()), threads=1)
        names = [each.name for each in peer.get_inputs()]
        engines = [lambda feed, x=program: x(**feed), lambda feed, x=peer: x.run(None, feed)]
        rates = (16000, 8000) if "sr" in names and "16k" not in file.name else (16000,)
        for rate, batch in ((rate, batch) for rate in rates for batch in (1, 3)):
            ours, theirs = (streamed(run, names, audio, rate, batch) for run in engines)
            pairs = zip(ours, theirs, strict=True)
            agrees = all(np.allclose(*pair, TOLERANCE, TOLERANCE) for pair in pairs)
            failures += not agrees
            click.echo(
                f"{file.name} at {rate} Hz, batch {batch}: {'agrees' if agrees else 'DIFFERS'}; "
                f"{len(ours[0])} frames, {np.mean(ours[0] > 0.5):.0%} speech, "
                f"within {abs(ours[0] - theirs[0]).max():.1e}"
            )
    raise SystemExit(failures > 0)


if __name__ == "__main__":
    main()
