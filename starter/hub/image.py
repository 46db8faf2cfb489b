"""An image model of timm or transformers. It takes one image, which is already resized and normalized."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pretrained
import transformers
from PIL import Image, ImageDraw, ImageFilter, ImageOps
from torch import Tensor, nn

TASK = "image-classification"
DATA = []  # Image files. Without any, built-in drawings are used.
REMOTE_CODE = False

HEADS = {
    "image-classification": transformers.AutoModelForImageClassification,
    "object-detection": transformers.AutoModelForObjectDetection,
}
DRAWINGS = 16
SIDE = 256


class ImageModel(nn.Module):
    def __init__(self, weights: Path) -> None:
        super().__init__()
        self.model = pretrained.load(weights, HEADS.get(TASK), REMOTE_CODE)

    def forward(self, pixel_values: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        outputs = self.model(pixel_values=pixel_values)
        return (outputs.logits, outputs.pred_boxes) if TASK == "object-detection" else outputs[0]


def timm_config(weights: Path) -> dict | None:
    """None for a model of transformers."""
    config = json.loads((weights / "config.json").read_bytes())
    return config if "architecture" in config and "model_type" not in config else None


def timm_model(weights: Path) -> nn.Module:
    import timm

    model = timm.create_model(f"local-dir:{weights}", pretrained=True, exportable=True)
    if TASK == "image-feature-extraction":
        model.reset_classifier(0)
    return model


def preprocessing(weights: Path) -> Callable[[Image.Image], Tensor]:
    """As the model was evaluated by its authors."""
    if config := timm_config(weights):
        import timm.data

        settings = timm.data.resolve_data_config(pretrained_cfg=config.get("pretrained_cfg", config))
        transform = timm.data.create_transform(**settings)
        mode = "L" if settings["input_size"][0] == 1 else "RGB"
        return lambda image: transform(image.convert(mode))[None]
    processor = transformers.AutoImageProcessor.from_pretrained(weights, backend="pil", trust_remote_code=REMOTE_CODE)

    def processed(image: Image.Image) -> Tensor:
        return processor(image, return_tensors="pt")["pixel_values"]

    shape = processed(Image.new("RGB", (SIDE, SIDE))).shape

    def of_one_shape(image: Image.Image) -> Tensor:
        """Some processors keep an image's proportions. They get its central square."""
        if (pixels := processed(image)).shape == shape:
            return pixels
        return processed(ImageOps.fit(image, (min(image.size), min(image.size))))

    return of_one_shape


def opened(file: str | Path) -> Image.Image:
    try:
        with Image.open(file) as image:
            upright = ImageOps.exif_transpose(image)
    except OSError as error:
        raise ValueError(f"{file} cannot be read as an image: {error}") from None
    if upright.mode.startswith("I;16"):  # `convert` would clip these to white.
        upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
    return upright.convert("RGB")


def drawing(seed: int) -> Image.Image:
    """Shapes of all sizes over a smooth background, which have about the edges and colours of a photograph."""
    random = np.random.default_rng(seed)
    corners = random.integers(0, 256, (3, 3, 3), np.uint8)
    image = Image.fromarray(corners).resize((SIDE, SIDE), Image.Resampling.BICUBIC)
    pen = ImageDraw.Draw(image)
    for size in np.geomspace(SIDE / 2, 4, 10 + 20 * (seed % 5)):
        x, y = random.uniform(-size / 2, SIDE - size / 2, 2)
        width, height = size * random.uniform(0.3, 1.5, 2)
        colour = random.integers(0, 160) + random.integers(0, 96, 3)
        shape = (pen.ellipse, pen.rectangle, pen.line)[seed % 3]
        shape((x, y, x + width, y + height), fill=tuple(colour.tolist()))
    grainy = np.asarray(image.filter(ImageFilter.GaussianBlur(0.8))) + random.normal(0, 4, (SIDE, SIDE, 1))
    return Image.fromarray(grainy.clip(0, 255).astype(np.uint8))


def samples(weights: Path, half: int) -> Iterator[tuple[Tensor]]:
    prepare = preprocessing(weights)
    for source in pretrained.halves(DATA or range(DRAWINGS))[half]:
        yield (prepare(opened(source) if DATA else drawing(source)).contiguous(),)


def build(weights: Path) -> tuple[nn.Module, tuple[Tensor]]:
    model = timm_model(weights) if timm_config(weights) else ImageModel(weights)
    return model, next(calibration(weights))


def calibration(weights: Path) -> Iterator[tuple[Tensor]]:
    return samples(weights, 0)


def evaluation(weights: Path) -> Iterator[tuple[Tensor]]:
    return samples(weights, 1)
