"""Draws the rates as an SVG: a group of bars for each workload, scaled to its fastest server."""

from pathlib import Path

BAR, GAP, LEFT, LONGEST, WIDTH = 18, 14, 220, 420, 720


def draw(path: Path, title: str, rates: dict[str, dict[str, float]]) -> None:
    """The first server of each workload is highlighted."""
    parts, y = [f'<text x="12" y="24" font-weight="bold">{title}</text>'], 42
    for workload, by_server in rates.items():
        parts.append(f'<text x="12" y="{y + 13}" font-weight="bold">{workload}</text>')
        for i, (server, rate) in enumerate(by_server.items()):
            length = LONGEST * rate / max(by_server.values())
            colour = "#aab2bd" if i else "#d9480f"
            parts.append(f'<text x="{LEFT - 8}" y="{y + 13}" text-anchor="end">{server}</text>')
            parts.append(f'<rect x="{LEFT}" y="{y + 2}" width="{length:.0f}" height="{BAR - 4}" fill="{colour}"/>')
            parts.append(f'<text x="{LEFT + length + 6:.0f}" y="{y + 13}">{rate:,.0f}</text>')
            y += BAR
        y += GAP
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y}" font-family="sans-serif" font-size="13">'
    )
    path.write_text("\n".join([opening, f'<rect width="{WIDTH}" height="{y}" fill="white"/>', *parts, "</svg>\n"]))
