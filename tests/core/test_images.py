import io

import cv2
import numpy as np
import pytest
from conftest import saved, surface
from PIL import ExifTags, Image, ImageOps, TiffImagePlugin

from blemish import BlemishError
from blemish.core import images
from blemish.core.errors import UnreadableImageError
from blemish.core.image_files import open_image
from blemish.core.images import MAX_PAGES, read_header, read_image, read_pages, resize
from blemish.core.uncompressed import stored_values

PIXELS = (surface(size=(96, 64), defects=2) * (1.0, 0.8, 0.5)).astype(np.uint8)


def encoded(image, file_format, **options):
    out = io.BytesIO()
    image.save(out, file_format, **options)
    return out.getvalue()


def gap(first, second):
    return np.abs(first.astype(int) - second).mean()


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_equals_pillows(file_format, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    data = encoded(Image.fromarray(PIXELS), file_format, exif=exif)
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    assert upright.size == ((64, 96) if orientation >= 5 else (96, 64))
    for source in (data, Image.open(io.BytesIO(data))):
        picture = read_image(source)
        assert picture.size == read_header(data).size == upright.size
        assert gap(picture.pixels, np.asarray(upright)) < 0.5


@pytest.mark.parametrize(
    ("mode", "file_format"),
    [
        ("RGB", "BMP"),
        ("RGB", "WEBP"),
        ("RGB", "PPM"),
        ("RGBA", "PNG"),
        ("P", "PNG"),
        ("L", "PNG"),
        ("LA", "PNG"),
        ("L", "JPEG"),
        ("CMYK", "JPEG"),
        ("CMYK", "TIFF"),
    ],
)
def test_every_mode_gives_the_rgb_picture(mode, file_format):
    image = Image.fromarray(PIXELS).convert(mode)
    picture = read_image(
        encoded(image, file_format, quality=98) if file_format == "JPEG" else encoded(image, file_format, lossless=True)
    )
    assert gap(picture.pixels, np.asarray(image.convert("RGB"))) < 1.5


@pytest.mark.parametrize("suffix", [".png", ".tif", ".pnm"])
@pytest.mark.parametrize("bits", [10, 12, 16])
@pytest.mark.parametrize("grey", [True, False])
def test_deep_images_equal_their_eight_bit_form(suffix, bits, grey):
    eight = PIXELS[..., :1].repeat(3, 2) if grey else PIXELS
    deep = (eight / 255 * (2**bits - 1)).round().astype(np.uint16)
    data = cv2.imencode(suffix, deep[..., 0] if grey else deep[..., ::-1])[1].tobytes()
    assert images.used_bits(data) == bits
    assert (read_image(data, bit_depth=bits).pixels == eight).all()


@pytest.mark.parametrize("kind", ["P5", "P6"])
def test_a_twelve_bit_netpbm_file_keeps_its_values(kind):
    eight = PIXELS if kind == "P6" else PIXELS[..., :1]
    data = f"{kind} 96 64 4095\n".encode() + (eight / 255 * 4095).round().astype(">u2").tobytes()
    assert (read_image(data, bit_depth=12).pixels == eight).all()


def test_a_deep_tiff_in_which_zero_is_white_is_not_read_as_its_negative():
    grey, tag = PIXELS[..., 0], bytes.fromhex("0601 0300 01000000")
    data = encoded(Image.fromarray(~(grey.astype(np.uint16) * 257)), "TIFF").replace(tag + b"\1", tag + b"\0")
    assert (read_image(data, bit_depth=16, grey=True).pixels == grey).all()


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_with_its_middle_missing_is_unreadable(options):
    data = encoded(Image.fromarray(surface(size=(256, 256))), "JPEG", quality=95, **options)
    with pytest.raises(UnreadableImageError, match="damaged"):
        read_image(data[: len(data) * 3 // 4] + data[-2:])


def test_a_jpegs_harmless_quirks_change_nothing():
    data = encoded(Image.fromarray(PIXELS), "JPEG")
    for quirky in (data[:-2] + b"\1" * 40 + data[-2:], data + b"trailer", data.replace(b"JFIF\0\1", b"JFIF\0\7")):
        assert gap(read_image(quirky).pixels, read_image(data).pixels) < 0.1


def test_deep_images_are_neither_guessed_nor_clipped():
    twelve_bit = PIXELS.astype(np.uint16) * 16
    for bit_depth in (None, 10):
        with pytest.raises(UnreadableImageError, match="--bit-depth"):
            read_image(twelve_bit, bit_depth=bit_depth)


@pytest.mark.parametrize(
    ("file_format", "options"), [("JPEG", {}), ("JPEG", {"progressive": True}), ("PNG", {}), ("BMP", {}), ("WEBP", {})]
)
@pytest.mark.parametrize("share", [0, 0.02, 0.5, 0.9, 0.98])
def test_a_truncated_image_is_unreadable(file_format, options, share):
    data = encoded(Image.fromarray(surface(size=(256, 256))), file_format, **options)
    with pytest.raises(UnreadableImageError):
        read_image(data[: int(len(data) * share)], (64, 64))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "BMP", "WEBP", "TIFF"])
def test_damaged_bytes_never_raise_anything_else(file_format):
    rng, refused = np.random.default_rng(0), 0
    for _ in range(150):
        data = np.frombuffer(encoded(Image.fromarray(PIXELS[:16, :16]), file_format), np.uint8).copy()
        data[rng.integers(0, min(200, len(data)), 3)] = rng.integers(0, 256, 3)
        try:
            assert read_image(data.tobytes(), (32, 32)).pixels.shape == (32, 32, 3)
        except UnreadableImageError:
            refused += 1
    assert refused


@pytest.mark.filterwarnings("ignore")
def test_too_many_pixels_are_refused_from_the_header():
    data = bytearray(encoded(Image.fromarray(PIXELS), "BMP"))
    for side in (13_100, 60_000):
        data[18:26] = side.to_bytes(4, "little") * 2
        with pytest.raises(UnreadableImageError, match="limit"):
            read_image(bytes(data))


def test_reduced_decoding_gives_the_same_picture():
    data = encoded(Image.fromarray(cv2.resize(PIXELS, (1531, 1021))), "JPEG")
    picture = read_image(data, (160, 96))
    assert picture.size == (1531, 1021)
    assert gap(picture.pixels, resize(read_image(data).pixels, (160, 96))) < 1.5


def test_shrinking_never_skips_a_one_pixel_line():
    for column in range(500, 520):
        pixels = np.zeros((8, 1000, 3), np.uint8)
        pixels[:, column] = 255
        assert resize(pixels, (96, 8))[0, :, 0].sum() >= 12


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
def test_a_file_cut_short_never_loses_a_page_quietly(compression):
    pages = [surface(seed, (16, 16), 0) for seed in range(2)]
    content = saved(pages, "TIFF", compression=compression)
    for cut in range(0, len(content), 3):
        try:
            assert np.array_equal([page.pixels for page in read_pages(content[:cut])], pages)
        except BlemishError:
            continue


@pytest.mark.slow
def test_pages_of_sixteen_bit_colour_previews_and_the_limit():
    pages = [surface(seed, (32, 32), 0) for seed in range(2)]
    deep = cv2.imencodemulti(".tiff", [page[..., ::-1].astype(np.uint16) * 257 for page in pages])[1].tobytes()
    assert np.array_equal([page.pixels for page in read_pages(deep)], pages)
    with TiffImagePlugin.AppendingTiffWriter(out := io.BytesIO()) as writer:
        for page, is_preview in ((pages[0], 0), (pages[0][::4, ::4], 1)):
            Image.fromarray(page).save(writer, "TIFF", tiffinfo={254: is_preview})
            writer.newFrame()
    assert read_header(out.getvalue()).pages == 1
    with pytest.raises(BlemishError, match="limit"):
        read_header(saved([pages[0][:1, :1]] * (MAX_PAGES + 1), "TIFF"))


@pytest.mark.parametrize(
    ("mode", "file_format", "options"),
    [
        *((mode, "BMP", {}) for mode in ("L", "RGB", "RGBA")),
        *((mode, "PPM", {}) for mode in ("L", "RGB")),
        *((mode, "TIFF", {"tiffinfo": {278: rows}}) for mode in ("L", "RGB", "I;16", "I;16B") for rows in (5, 99)),
    ],
)
def test_uncompressed_files_are_read_in_place_as_pillow_reads_them(mode, file_format, options):
    odd = PIXELS[:13, :7]  # a BMP pads such rows
    deep = (odd[..., 0] * np.uint16(251)).astype(">u2" if mode == "I;16B" else "<u2")
    data = encoded(
        Image.fromarray(deep) if "16" in mode else Image.fromarray(odd).convert(mode), file_format, **options
    )
    expected = open_image(data).convert("RGB") if mode == "RGBA" else open_image(data)
    assert np.array_equal(stored_values(open_image(data), data), np.asarray(expected))
    with pytest.raises(UnreadableImageError):
        read_image(data[:-5], bit_depth=16)


def test_a_tiff_whose_strips_are_out_of_order_is_read_by_their_offsets():
    grey = PIXELS[:8, :, 0]
    data = encoded(Image.fromarray(grey), "TIFF", tiffinfo={278: 4})
    offsets = np.array(open_image(data).tag_v2[ExifTags.Base.StripOffsets], "<u4")
    swapped = data.replace(offsets.tobytes(), offsets[::-1].tobytes())
    assert np.array_equal(read_image(swapped, grey=True).pixels, np.roll(grey, 4, 0))


@pytest.mark.parametrize("before", [b"\xff\xfe\x00\x04\xff\xda", b"\xff"], ids=["comment", "padding"])
def test_a_jpegs_orientation_is_found_behind_whatever_comes_first(before):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    data = encoded(Image.fromarray(PIXELS), "JPEG", exif=exif).replace(b"\xff\xe1", before + b"\xff\xe1", 1)
    assert read_image(data).size == (64, 96)


@pytest.mark.parametrize("channels", [3, 4])
@pytest.mark.parametrize("bgr", [False, True])
def test_an_arrays_colours_come_out_as_rgb(channels, bgr):
    array = np.dstack((PIXELS[..., ::-1] if bgr else PIXELS, PIXELS[..., 0]))[..., :channels].copy()
    assert np.array_equal(read_image(images.as_source(array, bgr)).pixels, PIXELS)
