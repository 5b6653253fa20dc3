"""MediaPipe's operators for landmarks, on a case that can be worked out by hand."""

import numpy as np
import pytest
from engines import run_everywhere
from litert import Graph, Operator, Tensor

import twinvm as tw

CROP = {
    "left_rotation_idx": 0,
    "right_rotation_idx": 1,
    "target_rotation_radians": 0.0,
    "subset_idxs": [0, 1, 2, 2],
    "output_width": 2,
    "output_height": 1,
    "scale_x": 1.0,
    "scale_y": 2.0,
}


def real(*shape):
    return Tensor("float32", shape, is_input=True)


def cropping(options):
    crop, sampled, mapped = (Tensor("float32") for _ in range(3))
    operators = [
        Operator("Landmarks2TransformMatrix", [real(1, 3, 3)], [crop], ("", options)),
        Operator("TransformTensorBilinear", [real(1, 5, 5, 1), crop], [sampled], ("", options)),
        Operator("TransformLandmarks", [real(1, 2, 3), crop], [mapped]),
    ]
    return Graph(operators, outputs=[crop, sampled, mapped])


def test_a_crop_that_is_turned_by_a_right_angle(load):
    """The box spans x from 2 to 3 and y from 2 to 6, and its own x axis points down the image."""
    points = np.float32([[[2, 2, 9], [2, 6, 9], [3, 4, 9]]])
    image = np.float32(10 * np.arange(5)[:, None] + np.arange(5)).reshape(1, 5, 5, 1)
    corners = np.float32([[[0, 0, 7], [2, 1, 8]]])
    crop, sampled, mapped = run_everywhere(load(cropping(CROP)), points, image, corners)
    rows = [[0, -2, 0, 3.5], [2, 0, 0, 2], [0, 0, 1, 0], [0, 0, 0, 1]]
    np.testing.assert_allclose(crop[0], rows, atol=1e-5)
    np.testing.assert_allclose(sampled.ravel(), [27, 0], atol=1e-4)  # The second is outside.
    np.testing.assert_allclose(mapped[0], [[3.5, 2, 7], [1.5, 6, 8]], atol=1e-5)


def test_the_older_version_is_refused(load):
    with pytest.raises(tw.LoadError, match="only in its version 2"):
        load(cropping({"subset": [0, 1], "output_hw": [2, 2]}))
