package benchmarks

import (
	"fmt"
	"html"
	"strings"
)

// chart draws each ratio as a share of its target, in SVG.
func chart(results []result) string {
	const left, top, step, unit, longest = 290, 44, 22, 220.0, 2.0
	bottom := top + step*len(results)
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="860" height="%d" font-family="sans-serif" font-size="13">
<rect width="100%%" height="100%%" fill="white"/>
<text x="%d" y="18" font-weight="bold">Each ratio against its target: longer is better</text>
`, bottom+12, left)
	for i, r := range results {
		attained, y, colour := r.target.attained(r.Ratio), top+step*i, "#2b7bba"
		if attained < 1 {
			colour = "#d9730d"
		}
		width := unit * min(attained, longest)
		fmt.Fprintf(&svg, `<text x="%d" y="%d" text-anchor="end">%s</text><rect x="%d" y="%d" width="%.0f" height="16" fill="%s"/><text x="%.0f" y="%d">%.2f (%s)</text>
`, left-8, y+13, html.EscapeString(r.Work), left, y, width, colour, left+max(width, unit)+6, y+13, r.Ratio, strings.ReplaceAll(r.target.judge(r.Ratio), "*", ""))
	}
	fmt.Fprintf(&svg, `<path d="M%.0f %dV%d" stroke="black"/><text x="%.0f" y="%d" text-anchor="middle">target</text>
</svg>
`, left+unit, top-4, bottom, left+unit, top-8)
	return svg.String()
}
