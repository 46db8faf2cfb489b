"""A speech encoder of transformers, with its head. It takes what the model's feature extractor makes of one clip."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pretrained
import soundfile
import soxr
import transformers
from torch import Tensor, nn

TASK = "audio-feature-extraction"
LENGTH = 2  # Seconds, unless the model has a fixed window, as Whisper has. A clip is cut, or padded with silence.
DATA = []  # Audio files. Without any, built-in babble is used.
REMOTE_CODE = False

HEADS = {
    "automatic-speech-recognition": transformers.AutoModelForCTC,
    "audio-classification": transformers.AutoModelForAudioClassification,
}
CLIPS = 8
# The first three resonances of some vowels, in hertz.
VOWELS = [(730, 1090, 2440), (270, 2290, 3010), (300, 870, 2240), (530, 1840, 2480), (570, 840, 2410)]


class AudioModel(nn.Module):
    def __init__(self, weights: Path) -> None:
        super().__init__()
        self.model = pretrained.load(weights, HEADS.get(TASK), REMOTE_CODE)

    def forward(self, features: Tensor) -> Tensor:
        return self.model(features)[0]


def opened(file: str | Path, rate: int, count: int) -> np.ndarray:
    """About its first `count` values, in mono at `rate`."""
    try:
        with soundfile.SoundFile(file) as sound:
            channels = sound.read(count * sound.samplerate // rate + 1, dtype="float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        raise ValueError(f"{file} cannot be read as audio: {error.error_string}") from None
    if not len(channels):
        raise ValueError(f"{file} holds no sound")
    return soxr.resample(channels.mean(1), sound.samplerate, rate)


def babble(seed: int, rate: int, count: int) -> np.ndarray:
    """Syllables of a hiss and a vowel, which have about the rhythm and the spectrum of speech."""
    random = np.random.default_rng(seed)
    voice = random.uniform(100, 220)
    parts = []
    while sum(map(len, parts)) < count:
        time = np.arange(int(rate * random.uniform(0.12, 0.3))) / rate
        pitch = voice * random.uniform(0.9, 1.1)
        harmonics = np.arange(pitch, 3500, pitch)[:, None]
        gains = (1 / (1 + ((harmonics - VOWELS[random.integers(len(VOWELS))]) / 70) ** 2)) @ [1, 0.5, 0.2]
        vowel = gains @ np.sin(2 * np.pi * harmonics * (time - 0.2 * time**2))
        hiss = np.diff(random.normal(0, 0.01, int(rate * random.uniform(0.03, 0.12))))
        parts += [hiss, 0.15 * vowel * np.hanning(len(time)) ** 0.5]
    return np.concatenate(parts)


def samples(weights: Path, half: int) -> Iterator[tuple[Tensor]]:
    extractor = transformers.AutoFeatureExtractor.from_pretrained(weights, trust_remote_code=REMOTE_CODE)
    rate = extractor.sampling_rate
    count = getattr(extractor, "n_samples", LENGTH * rate)
    for source in pretrained.halves(DATA or range(CLIPS))[half]:
        sound = (opened(source, rate, count) if DATA else babble(source, rate, count))[:count]
        clip = np.pad(sound, (0, count - len(sound))).astype(np.float32)
        features = extractor(clip, sampling_rate=rate, return_tensors="pt")
        yield (features[extractor.model_input_names[0]],)


def build(weights: Path) -> tuple[nn.Module, tuple[Tensor]]:
    return AudioModel(weights), next(calibration(weights))


def calibration(weights: Path) -> Iterator[tuple[Tensor]]:
    return samples(weights, 0)


def evaluation(weights: Path) -> Iterator[tuple[Tensor]]:
    return samples(weights, 1)
