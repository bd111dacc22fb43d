"""Images downloaded and resized to 256 px for each CPU-second, beside img2dataset.

Each tool fetches JPEGs from a loopback nginx with one process, resizes them in the same mode,
encodes them at quality 95 and writes WebDataset shards. CPU time is that of the command and all its
children. A run of a few images is subtracted, so that neither tool's start-up counts. img2dataset's
EXIF extraction is turned off, as FLOW-DC's is by default.

The sources are 4:3 noise with the spectrum of a natural scene. The table gives their file size,
which decides the result for large images: entropy decoding takes the same time at any scale.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.support import measure, print_table, serve_files

_SOURCES = {500: 1500, 2048: 300}  # the long side, and how many to fetch
_DISTINCT = 4
_FEW = 10

Command = Callable[[Path, Path], list[object]]


def write_photo(path: Path, width: int, quality: int, seed: int) -> None:
    random, shape = np.random.default_rng(seed), (width * 3 // 4, width)
    frequency = np.hypot(*np.meshgrid(np.fft.rfftfreq(shape[1]), np.fft.fftfreq(shape[0])))
    frequency[0, 0] = np.inf

    def plane(falloff: float, contrast: float) -> Image.Image:
        spectrum = np.fft.rfft2(random.standard_normal(shape)) / frequency**falloff
        levels = np.fft.irfft2(spectrum, shape)
        levels = 128 + levels * contrast / levels.std()
        return Image.fromarray(levels.clip(0, 255).astype(np.uint8))

    planes = plane(1.15, 50), plane(1.6, 14), plane(1.6, 14)
    Image.merge("YCbCr", planes).save(path, quality=quality)


def cpu_seconds(command: Command, urls: list[str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        manifest, output = Path(folder, "urls.txt"), Path(folder, "out")
        manifest.write_text("\n".join(urls) + "\n")
        cost = measure(command(manifest, output), {"NO_ALBUMENTATIONS_UPDATE": "1"})
        summaries = (json.loads(path.read_text()) for path in output.glob("*_stats.json"))
        if (stored := sum(summary["successes"] for summary in summaries)) != len(urls):
            sys.exit(f"Only {stored} of {len(urls)} images were stored.")
    return cost.cpu_seconds


def commands(mode: str, img2dataset: str | None) -> dict[str, Command]:
    def ours(manifest: Path, output: Path) -> list[object]:
        flags = f"--image-size 256 --resize-mode {mode} --processes 1 --allow-private"
        return [sys.executable, "-m", "flowdc", "download", manifest, "-o", output, *flags.split()]

    def theirs(manifest: Path, output: Path) -> list[object]:
        flags = (
            f"--image_size 256 --resize_mode {mode} --processes_count 1 --thread_count 16 "
            "--output_format webdataset --extract_exif False"
        )
        return [img2dataset, "--url_list", manifest, "--output_folder", output, *flags.split()]

    return {"FLOW-DC": ours, "img2dataset": theirs} if img2dataset else {"FLOW-DC": ours}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--img2dataset", metavar="PATH", help="the program to compare with")
    parser.add_argument("--resize-mode", default="keep_ratio")
    parser.add_argument("--source-quality", type=int, default=90, help="of the JPEGs served")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of images")
    args = parser.parse_args(argv)
    tools = commands(args.resize_mode, args.img2dataset)
    rows = []
    with tempfile.TemporaryDirectory() as folder, serve_files(Path(folder)) as server:
        for width, count in _SOURCES.items():
            files = [Path(folder, f"{width}-{seed}.jpg") for seed in range(_DISTINCT)]
            for seed, file in enumerate(files):
                write_photo(file, width, args.source_quality, seed)
            count = round(count * args.scale)
            names = server.add_copies([file.read_bytes() for file in files], _FEW + count)
            urls = list(map(server.url, names))
            speeds = [
                count / (cpu_seconds(tool, urls) - cpu_seconds(tool, urls[:_FEW]))
                for tool in tools.values()
            ]
            size = sum(file.stat().st_size for file in files) / _DISTINCT
            ratios = [f"{speeds[0] / speed:.2f}" for speed in speeds[1:]]
            cells = [f"{speed:,.0f}" for speed in speeds]
            rows.append([f"{width:,} px, {size / 1000:,.0f} kB", *cells, *ratios])
    header = ["source", *(f"{name}, images per CPU-second" for name in tools)]
    print_table(header + ["ratio"] * bool(args.img2dataset), rows)


if __name__ == "__main__":
    main()
