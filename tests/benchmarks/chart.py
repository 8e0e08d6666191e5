"""Drawing speed-ups as bars on a logarithmic axis."""

import math
from xml.sax.saxutils import escape

COLOURS = ["#1f6fb2", "#7fb8e0", "#d9822b", "#8c8c8c"]
TICKS = [1 / 8, 1 / 4, 1 / 2, 1, 2, 4, 8, 16, 32]
LEFT, TOP, WIDTH, BAR, GAP = 170, 56, 540, 9, 9


def draw(rows, columns, path):
    def place(ratio):
        ratio = min(max(ratio, TICKS[0]), TICKS[-1])
        return LEFT + WIDTH * math.log(ratio / TICKS[0], TICKS[-1] / TICKS[0])

    def text(x, y, words, anchor="start", size=12):
        style = f'text-anchor="{anchor}" font-size="{size}"'
        return f'<text x="{x:.0f}" y="{y}" {style}>{escape(words)}</text>'

    def box(x, y, width, height, colour):
        return f'<rect x="{x:.0f}" y="{y}" width="{width:.0f}" height="{height}" fill="{colour}"/>'

    pitch = BAR * len(columns) + GAP
    bottom = TOP + pitch * len(rows)
    parts = [box(0, 0, LEFT + WIDTH + 50, bottom + 26, "white")]
    parts.append(text(LEFT, 18, "Speed over that of jax.jit (further right is faster)", size=14))
    for tick in TICKS:
        parts.append(box(place(tick), TOP - 4, 1, bottom - TOP, "#333" if tick == 1 else "#ddd"))
        parts.append(text(place(tick), bottom + 12, f"{tick:g}", "middle"))
    for index, (column, colour) in enumerate(zip(columns, COLOURS, strict=True)):
        parts += [
            box(LEFT + 110 * index, 30, 10, 10, colour),
            text(LEFT + 110 * index + 14, 39, column),
        ]
        for row, ratios in enumerate(rows.values()):
            if ratio := ratios.get(column):
                y, (start, end) = TOP + pitch * row + BAR * index, sorted(map(place, (1, ratio)))
                label = (end + 3, "start") if ratio >= 1 else (start - 3, "end")
                parts.append(box(start, y, end - start, BAR - 1, colour))
                parts.append(text(label[0], y + BAR - 1, f"{ratio:.2f}", label[1], 9))
    for row, name in enumerate(rows):
        parts.append(text(LEFT - 30, TOP + pitch * row + pitch // 2, name, "end"))
    size = f'width="{LEFT + WIDTH + 50}" height="{bottom + 26}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif">'
    path.write_text("\n".join([opening, *parts, "</svg>\n"]), encoding="utf-8")
