"""`fieldwalk stereo`: reading a pair and its calibration, and writing disparity, depth and points."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import fieldwalk as fw
from fieldwalk.cli.images import ChannelAxis, Confidence, Mask
from fieldwalk.cli.job import Device, Job, Outcome, numbers
from fieldwalk.io.atomic import suffix_of
from fieldwalk.io.suffixes import POINT_CLOUDS, QUANTITIES


def stereo(
    job: Job,
    left: Annotated[Path, Argument(help="The left image of a rectified pair.")],
    right: Annotated[Path, Argument(help="The right image.")],
    output: Annotated[Path, Option("--output", "-o", help="A .png to look at, or values as .tif, .pfm or .npy.")],
    disparities: Annotated[str | None, Option(help="A count, or MIN,MAX. By default found from the pair.")] = None,
    mask: Mask = None,
    right_mask: Annotated[Path | None, Option(help="The right image's, if it is not the same.")] = None,
    channel_axis: ChannelAxis = None,
    confidence: Confidence = None,
    kitti: Annotated[Path | None, Option(help="Also write the disparity as KITTI's 16-bit .png.")] = None,
    depth: Annotated[Path | None, Option(help="Also write the depth, in the baseline's unit.")] = None,
    points: Annotated[Path | None, Option(help="Also write a coloured point cloud, as .ply.")] = None,
    min_confidence: Annotated[float, Option(min=0, max=1, help="Less sure pixels are left out of --points.")] = 0.5,
    calibration: Annotated[Path | None, Option(help="A Middlebury calib.txt, for --depth and --points.")] = None,
    focal_length: Annotated[float | None, Option(help="In pixels. With --baseline, in place of --calibration.")] = None,
    baseline: Annotated[float | None, Option(help="The distance between the cameras.")] = None,
    device: Device = "cpu",
) -> Outcome:
    """Find the disparity of each pixel of the left image, and its depth."""
    import numpy as np

    from fieldwalk.cli.rasters import read_flat, valid_pixels
    from fieldwalk.io import results

    quantities = [(path, QUANTITIES) for path in (output, confidence, depth)]
    job.check_paths(
        [left, right, mask, right_mask, calibration], *quantities, (kitti, (".png",)), (points, POINT_CLOUDS)
    )
    camera = _camera(calibration, focal_length, baseline, needed=bool(depth or points))
    count_or_range: Any = numbers(disparities, "--disparities")
    if count_or_range and len(count_or_range) == 1:
        count_or_range = count_or_range[0]
    like = read_flat(left, channel_axis).with_rows_first()
    other = read_flat(right, channel_axis).with_rows_first()
    for path, _ in quantities:
        results.check_holds(path, like)
    camera = camera and camera.resized(like.shape)
    # Each view has a place of its own, so a mask that serves both is matched to the right one by its shape alone.
    masks = (
        valid_pixels(like, mask),
        valid_pixels(other if right_mask else replace(other, place=None), right_mask or mask),
    )
    result = fw.stereo(like.colours, other.colours, count_or_range, mask=masks, channel_axis=-1, **job.options)

    # What the result may be unfit for comes before any other file is written.
    depths: Any = result.depth(camera) if depth else None
    cloud: Any = _sure_points(result, camera, min_confidence) if points else None
    if kitti:
        fw.write_kitti(kitti, result.disparity)
    shown = result.without_outliers() if suffix_of(output) == ".png" else result.disparity
    results.write_quantity(output, shown, like, result.valid, "disparity")
    if confidence:
        results.write_probability(confidence, result.confidence, like, result.valid, "confidence")
    if depth:
        finite = np.isfinite(depths)
        results.write_quantity(depth, np.where(finite, depths, np.nan), like, finite, "depth")
    if points:
        fw.write_points(points, cloud, result.picture)
    return result, {"left": left, "right": right, "output": output}


def _sure_points(result: Any, camera: Any, min_confidence: float) -> Any:
    """The points for `--points`, of which there is at least one."""
    import numpy as np

    points = result.points(camera, min_confidence)
    if np.isnan(points).all():
        raise ValueError(
            f"--points is empty: no pixel has both a finite depth and a --min-confidence of {min_confidence:g}"
        )
    return points


def _camera(calibration: Path | None, focal_length: float | None, baseline: float | None, needed: bool) -> Any:
    """The `StereoCamera` that the options describe, or None."""
    if focal_length is None and baseline is None and (calibration or not needed):
        return fw.load_camera(calibration) if calibration else None
    if calibration or focal_length is None or baseline is None:
        raise ValueError("--depth and --points need either --calibration, or both --focal-length and --baseline")
    return fw.StereoCamera(focal_length, baseline)
