"""Read a GigE Vision or USB3 Vision camera through its maker's GenTL producer, with Harvester."""

import threading
import time
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, cast

import cv2
from harvesters.core import Harvester

from blemish.core.arrays import Pixels
from blemish.core.errors import BlemishError

_TO_RGB = {
    "Mono8": cv2.COLOR_GRAY2RGB,
    "RGB8": None,
    "RGB8Packed": None,
    "BGR8": cv2.COLOR_BGR2RGB,
    "BGR8Packed": cv2.COLOR_BGR2RGB,
    "RGBa8": cv2.COLOR_RGBA2RGB,
    "BGRa8": cv2.COLOR_BGRA2RGB,
    "BayerRG8": cv2.COLOR_BayerRGGB2RGB,
    "BayerGR8": cv2.COLOR_BayerGRBG2RGB,
    "BayerGB8": cv2.COLOR_BayerGBRG2RGB,
    "BayerBG8": cv2.COLOR_BayerBGGR2RGB,
}
_FETCH_SECONDS = 1.5
_connecting = threading.Lock()


@cache
def _harvester(producer: Path) -> Any:
    """Return the one Harvester of a producer, which a process can open only once."""
    harvester = Harvester()
    harvester.add_file(str(producer), check_existence=True, check_validity=True)
    return harvester


class GenICam:
    """The camera with this serial number, or the producer's only one. `features` are written at each connection."""

    def __init__(self, producer: Path, serial: str | None, features: Mapping[str, object]) -> None:
        try:
            self._harvester = _harvester(producer.resolve())
        except OSError as error:
            raise BlemishError(f"{producer} is not a GenTL producer. Install the camera maker's driver.") from error
        self._serial, self._features = serial, features

    def frames(self) -> Iterator[tuple[Pixels | None, float]]:
        """Yield each frame, or None for an incomplete one, with the seconds for which it was awaited."""
        with _connecting:
            camera = self._connect()
        try:
            for name, value in self._features.items():
                try:
                    setattr(getattr(camera.remote_device.node_map, name), "value", value)  # noqa: B010
                except Exception as error:  # GenApi's errors share no base class with Python's
                    raise BlemishError(f"it refuses the feature {name} = {value!r}") from error
            camera.start()
            while True:
                asked = time.monotonic()
                buffer = camera.try_fetch(timeout=_FETCH_SECONDS)
                waited = time.monotonic() - asked
                if buffer is None and waited >= _FETCH_SECONDS:
                    return
                yield None if buffer is None else _taken_from(buffer), waited
        finally:
            with _connecting:
                camera.destroy()

    def _connect(self) -> Any:
        harvester = self._harvester
        serials = [device.serial_number for device in harvester.device_info_list]
        if not any(camera.is_valid() for camera in harvester.image_acquirers):  # a search closes every open camera
            harvester.update()
            serials = [device.serial_number for device in harvester.device_info_list]
        if self._serial is None and len(serials) == 1:
            return harvester.create(0)
        if self._serial not in serials:
            raise BlemishError(f"add #SERIAL to the .cti file's name, from those found: {', '.join(serials) or 'none'}")
        return harvester.create(serials.index(self._serial))


def _taken_from(buffer: Any) -> Pixels:
    """Return a copy of a buffer's image as RGB, and give the buffer back to the camera."""
    with buffer:
        image = buffer.payload.components[0]
        if image.data_format not in _TO_RGB:
            raise BlemishError(f"it sends {image.data_format}; set PixelFormat to one of {', '.join(_TO_RGB)}")
        channels = int(image.num_components_per_pixel)
        rows = image.data.reshape(image.height, -1)[:, : image.width * channels]  # without any padding
        values, code = rows.reshape(image.height, image.width, channels), _TO_RGB[image.data_format]
        return cast(Pixels, values.copy() if code is None else cv2.cvtColor(values, code))
