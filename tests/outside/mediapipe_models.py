"""Compares MediaPipe's models that have custom operators with MediaPipe's own kernels.

Its package pins an old protobuf, so only its extension module is loaded, from a folder of its own:

    pip install --no-deps --target FOLDER mediapipe==0.10.14
    python -m tests.outside.mediapipe_models FOLDER
"""

import importlib
import sys
from pathlib import Path

import click
import numpy as np

import twinvm as tw

MODELS = [
    "face_landmark/face_landmark_with_attention",
    "selfie_segmentation/selfie_segmentation",
    "selfie_segmentation/selfie_segmentation_landscape",
]
TOLERANCE = 1e-4
"""Of an output's largest element, or of 1."""

GRAPH = """
input_stream: "image"
node { calculator: "TfLiteCustomOpResolverCalculator" output_side_packet: "OP_RESOLVER:resolver" }
node {
  calculator: "TensorConverterCalculator" input_stream: "IMAGE:image" output_stream: "TENSORS:x"
  options { [mediapipe.TensorConverterCalculatorOptions.ext] { zero_center: false } }
}
node {
  calculator: "InferenceCalculator" input_stream: "TENSORS:x" output_stream: "TENSORS:all"
  input_side_packet: "OP_RESOLVER:resolver"
  options { [mediapipe.InferenceCalculatorOptions.ext] { model_path: "%s" delegate { tflite {} } } }
}
node {
  calculator: "SplitTensorVectorCalculator" input_stream: "all" output_stream: "one"
  options { [mediapipe.SplitVectorCalculatorOptions.ext] { ranges { begin: %d end: %d } } }
}
node {
  calculator: "TensorsToFloatsCalculator" input_stream: "TENSORS:one" output_stream: "FLOATS:y"
}
"""


def mediapipe_output(bindings, model, index, image):
    graph = bindings.calculator_graph.CalculatorGraph(
        graph_config=GRAPH % (model, index, index + 1)
    )
    packets = []
    graph.observe_output_stream("y", lambda _, packet: packets.append(packet))
    graph.start_run()
    kind = bindings.image_frame.ImageFormat.SRGB
    packet = bindings._packet_creator._create_image_frame_from_pixel_data(kind, image, True)
    graph.add_packet_to_input_stream("image", packet.at(0))
    graph.close()
    return np.float32(bindings._packet_getter.get_float_list(packets[0]))


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(folder):
    sys.path.append(str(folder / "mediapipe/python"))
    bindings, failures = importlib.import_module("_framework_bindings"), 0
    for name in MODELS:
        path = (folder / f"mediapipe/modules/{name}.tflite").resolve()
        program = tw.compile(tw.load(path), threads=1)
        (type_,) = program["main"].signature.parameters.values()
        # Blocks of colour, since on noise a segmentation is 0 everywhere.
        blocks = np.random.default_rng(0).integers(0, 256, (4, 4, 3), "uint8")
        image = blocks.repeat(type_.shape[1] // 4, 0).repeat(type_.shape[2] // 4, 1)
        results = program(image[None] / np.float32(255))
        for k, ours in enumerate(results if isinstance(results, tuple) else [results]):
            theirs = mediapipe_output(bindings, path, k, image)
            largest, error = abs(theirs).max(), abs(ours.ravel() - theirs).max()
            failures += not error <= TOLERANCE * max(largest, 1)
            click.echo(f"{path.name}, output {k}: up to {largest:.3g}, and within {error:.1e}")
    raise SystemExit(failures > 0)


if __name__ == "__main__":
    main()
