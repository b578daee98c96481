# /// script
# dependencies = ["faster-whisper>=1.1", "requests"]
#
# [tool.wheelbisect]
# cuda-dependencies = ["nvidia-cublas-cu12", "nvidia-cudnn-cu12"]
# cudnn-dependencies = ["ctranslate2>=4.5,<4.6.3"]  # those that use cuDNN 9
# ///
"""The real faster-whisper on 6 s of speech. The model is a name to download, or a folder.

speech.wav is from the LibriVox reading of Sense and Sensibility, which is in the public domain,
as cut for CMU PocketSphinx's test data.
"""

import re
from collections.abc import Callable
from pathlib import Path

from faster_whisper import WhisperModel, decode_audio


def bench_transcribe(device: str, model: str = "small", audio: str = "") -> Callable[[], object]:
    samples = decode_audio(str(Path(audio or Path(__file__).with_name("speech.wav")).expanduser()))
    if model.startswith("~"):
        model = str(Path(model).expanduser())
    whisper = WhisperModel(model, device)

    def transcribe() -> str:
        # At other temperatures it samples, and the text would differ from run to run.
        segments, _ = whisper.transcribe(samples, temperature=0)
        # Punctuation is often a close call, which rounding may decide.
        return " ".join(re.findall(r"\w+", " ".join(each.text for each in segments).lower()))

    return transcribe
