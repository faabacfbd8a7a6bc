"""Reads which of JupyterLab's built files need which others.

Its code lies in numbered modules, and those in numbered chunks, one to a file. `main.js` says which chunks and which
module each package begins with. Every number that a module seems to mention is followed: a false one only costs room.
The patterns take both webpack's output and rspack's.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from importlib.resources import files
from pathlib import Path

ASSET = re.compile(r'\b\w+\.p\+"([\w.-]+\.(?:woff2?|png|gif))"')  # the fonts in older formats are not wanted

_NUMBER = r"\d+(?:e\d)?"  # minified, 2000 is 2e3
_CHUNK = re.compile(r"\.push\(\[\[([\de,]+)\]")
_MODULE = re.compile(rf"[{{,]({_NUMBER})(?:\([\w,]*\)|:\(?[\w,]*\)?=>|:function\([\w,]*\))\{{")
_MENTION = re.compile(rf"(\.e)?\((?:\w+,)?({_NUMBER})\b")
_PACKAGE = re.compile(r'"([\w@/.-]+)",(?:version:)?"\d[^"]*",(?:factory:|\()?(\(\)=>[^"]*?\(\)=>\(\)=>[\w.]+\(\w+)')
_STAND_IN = re.compile(rf'[{{,]({_NUMBER}):[^"]{{1,24}}"default",[^"]{{0,9}}"([^"]+)"')
_STAND_INS_OF_CHUNK = re.compile(rf'[{{,]({_NUMBER}):\[([\de",]+)\]')


class Bundle:
    def __init__(self) -> None:
        folder = Path(str(files("jupyterlab") / "static"))
        self.main = next(folder.glob("main.*.js")).read_text("utf-8")
        self.chunks, self.modules, self.homes = dict[int, Path](), dict[int, str](), dict[int, Path]()
        for path, numbers, text in chunks_in(folder):
            _, *pieces = _MODULE.split(text)
            modules = dict(zip(_numbers(",".join(pieces[::2])), pieces[1::2], strict=True))
            self.chunks |= dict.fromkeys(numbers, path)
            self.modules |= modules
            self.homes |= dict.fromkeys(modules, path)
        self.packages = defaultdict[str, str](str)  # the code that loads each
        for name, loader in _PACKAGE.findall(self.main):
            self.packages[name] += loader
        # One package imports another through a module that stands in for it, and that comes with a chunk.
        self.modules |= {int(float(number)): self.packages[name] for number, name in _STAND_IN.findall(self.main)}
        self.stand_ins = {int(float(chunk)): _numbers(each) for chunk, each in _STAND_INS_OF_CHUNK.findall(self.main)}

    def sheets(self, pattern: str) -> list[int]:
        """The modules of CSS that match."""
        return [number for number, text in self.modules.items() if ".push([" in text and re.search(pattern, text)]

    def needed(self, packages: Iterable[str], sheets: Sequence[int]) -> tuple[list[Path], set[str]]:
        """The scripts, and the names of the fonts and pictures that they ask for."""
        chunks, modules = self._reached([self.packages[name] for name in packages])
        styling = self._reached([f"({number})" for number in sheets])[1]
        scripts = {self.chunks.get(number) for number in chunks} | {self.homes.get(number) for number in styling}
        assets = {name for number in modules | styling for name in ASSET.findall(self.modules[number])}
        return sorted(filter(None, scripts)), assets

    def _reached(self, texts: list[str]) -> tuple[set[int], set[int]]:
        chunks, modules = set[int](), set[int]()
        for text in texts:
            for is_chunk, written in set(_MENTION.findall(text)):
                number = int(float(written))
                if is_chunk:
                    chunks.add(number)
                for module in self.stand_ins.get(number, ()) if is_chunk else [number]:
                    if module in self.modules and module not in modules:
                        modules.add(module)
                        texts.append(self.modules[module])
        return chunks, modules


def chunks_in(folder: Path) -> Iterator[tuple[Path, list[int], str]]:
    """Each file, with the numbers of its chunks and its text."""
    for path in sorted(folder.glob("*.js")):
        if chunk := _CHUNK.search(text := path.read_text("utf-8"), endpos=500):
            yield path, _numbers(chunk[1]), text


def _numbers(text: str) -> list[int]:
    return [int(float(number)) for number in re.findall(_NUMBER, text)]
