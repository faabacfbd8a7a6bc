"""Notebooks to export, as their JSON, and the pages that they become."""

import json
from pathlib import Path

from bs4 import BeautifulSoup

from nbtensor_magics.command import main

PICTURE = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="


def code(source, *outputs, **more):
    return {"cell_type": "code", "source": source, "metadata": {}, "execution_count": 1, "outputs": [*outputs], **more}


def text(source, **more):
    return {"cell_type": "markdown", "source": source, "metadata": {}, **more}


def printed(words):
    return {"output_type": "stream", "name": "stdout", "text": words}


def shown(data):
    return {"output_type": "display_data", "data": data, "metadata": {}}


def notebook(*cells, minor=4, **metadata):
    return json.dumps({"cells": cells, "metadata": metadata, "nbformat": 4, "nbformat_minor": minor}, indent=1)


def write(name, content):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())


def page(name="out.html"):
    return BeautifulSoup(Path(name).read_bytes(), "html.parser")


def export(line):
    return main(["export", *line.split()])
