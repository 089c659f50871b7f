package benchmarks

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/dustin/go-humanize"

	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/internal/bench"
)

// target is a bound on a ratio.
type target struct {
	bound float64
	upper bool
}

func atLeast(bound float64) target { return target{bound: bound} }
func atMost(bound float64) target  { return target{bound, true} }

// attained is 1 for a ratio right at the target, and more for a better one.
func (t target) attained(ratio float64) float64 {
	if t.upper {
		return t.bound / ratio
	}
	return ratio / t.bound
}

func (t target) judge(ratio float64) string {
	text := fmt.Sprint("≥ ", t.bound)
	if t.upper {
		text = fmt.Sprint("≤ ", t.bound)
	}
	if t.attained(ratio) < 1 {
		text += " **missed**"
	}
	return text
}

// result is a row of the main table.
type result struct {
	bench.Row
	baseline string
	target   target
}

func (r result) speed() string {
	baseline := r.baseline
	if r.Baseline.Setting != "" {
		baseline += ", " + r.Baseline.Setting
	}
	return cells(r.Work, r.Format(r.Tierlog), r.Format(r.Baseline)+" ("+baseline+")",
		fmt.Sprintf("**%.2f** (%.2f–%.2f)", r.Ratio, slices.Min(r.Ratios), slices.Max(r.Ratios)), r.target.judge(r.Ratio))
}

func (r result) cost() string {
	requests := ""
	if r.Tierlog.Requests > 0 {
		requests = humanize.Comma(r.Tierlog.Requests) + " / " + humanize.Comma(r.Baseline.Requests)
	}
	return cells(r.Work, cpu(r.Tierlog), machineLoad(r.Tierlog), cpu(r.Baseline), machineLoad(r.Baseline), requests)
}

func cpu(side bench.Side) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(side.CPU)) {
		if name != idleCores && name != busyDisk {
			parts = append(parts, fmt.Sprintf("%s %.2f", name, side.CPU[name]))
		}
	}
	return strings.Join(parts, ", ")
}

// mostGrowth is linear growth, with room for noise.
const mostGrowth = 10.5

// growth compares ten times the work with the work.
type growth struct {
	work    string
	figures []bench.Row
}

func (g growth) String() string {
	row := []string{g.work}
	for _, f := range g.figures {
		text := fmt.Sprintf("%s to %s (**%.1f**)", f.Format(f.Baseline), f.Format(f.Tierlog), f.Ratio)
		if f.Ratio > mostGrowth {
			text += " **missed**"
		}
		row = append(row, text)
	}
	return cells(row...)
}

func cells(texts ...string) string { return "| " + strings.Join(texts, " | ") + " |\n" }

func header(names ...string) string {
	return cells(names...) + cells(slices.Repeat([]string{"---"}, len(names))...)
}

// report shows each row as it comes, since all of them take a long time.
type report struct {
	results []result
	growths []growth
}

func (r *report) add(row bench.Row, baseline string, goal target) {
	result := result{row, baseline, goal}
	r.results = append(r.results, result)
	fmt.Print(result.speed())
	if row.Tierlog.CPU != nil {
		fmt.Print(result.cost())
	}
}

func (r *report) addGrowth(g growth) {
	r.growths = append(r.growths, g)
	fmt.Print(g)
}

// finish prints the tables. With updateDocs, it puts them and the chart in the manual.
func (r *report) finish(b *testing.B, updateDocs bool) {
	speed := header("work", "tierlog", "baseline", "ratio (range)", "target")
	cost := header("work", "tierlog, CPU s/GiB", "cores and disk busy", "baseline, CPU s/GiB", "cores and disk busy", "requests")
	growth := header("ten times the work", "offload", "consume", "offload, resident", "consume, resident")
	for _, result := range r.results {
		speed += result.speed()
		if result.Tierlog.CPU != nil {
			cost += result.cost()
		}
	}
	for _, g := range r.growths {
		growth += g.String()
	}
	fmt.Print("\n", speed, "\n", cost, "\n", growth, "\n")
	if !updateDocs || b.Failed() {
		return
	}
	docs := filepath.Join(testenv.Root(b), "docs")
	must(b, os.WriteFile(filepath.Join(docs, "performance.svg"), []byte(chart(r.results)), 0o644))
	path := filepath.Join(docs, "performance.md")
	text, err := os.ReadFile(path)
	must(b, err)
	page := string(text)
	for _, table := range []string{speed, cost, growth} {
		// The old table has the same first line, and ends at a blank one.
		first, _, _ := strings.Cut(table, "\n")
		before, rest, found := strings.Cut(page, first)
		if !found {
			b.Fatalf("%s has no table that begins %q", path, first)
		}
		_, after, _ := strings.Cut(rest, "\n\n")
		page = before + table + "\n" + after
	}
	must(b, os.WriteFile(path, []byte(page), 0o644))
}
