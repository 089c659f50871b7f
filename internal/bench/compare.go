// Package bench compares tierlog with a baseline that does the same work without
// it. It implements both "tierlog bench" and "make bench".
package bench

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"runtime"
	"slices"
	"syscall"
	"time"
)

// Row is one comparison.
type Row struct {
	Work string `json:"work"`
	// Unit is that of both values: "MB/s" or "ms".
	Unit     string `json:"unit"`
	Tierlog  Side   `json:"tierlog"`
	Baseline Side   `json:"baseline"`
	// Ratios are tierlog's value over the baseline's in each round, and Ratio is
	// their median.
	Ratio  float64   `json:"ratio"`
	Ratios []float64 `json:"ratios"`
}

// Format shows one side's value with its unit.
func (r Row) Format(s Side) string {
	if s.Value < 100 {
		return fmt.Sprintf("%.3g %s", s.Value, r.Unit)
	}
	return fmt.Sprintf("%.0f %s", s.Value, r.Unit)
}

// Side is the result of one side of a comparison, in its median round.
type Side struct {
	Setting  string  `json:"setting,omitempty"`
	Value    float64 `json:"value"`
	Requests int64   `json:"requests"`
	// CPU is the CPU seconds for each GiB, by process. This process is named Client.
	CPU map[string]float64 `json:"cpuSecondsPerGiB,omitempty"`
}

// Client names this process in Side.CPU.
const Client = "client"

// Contender is one way to do a comparison's work. Run does any setup, and
// passes the part to be measured to Meter.Time.
type Contender struct {
	Setting string
	Run     func(context.Context) (Side, error)
}

// Meter times work.
type Meter struct {
	Rounds int
	// Others return the CPU time that other processes have used so far.
	Others map[string]func() time.Duration
	// Quiet, if set, runs before each timing, to stop background work left by the last one.
	Quiet func()
}

// Time runs work, which returns the bytes that it moved. The value is in MB/s.
func (m Meter) Time(work func() (int64, error)) (Side, error) {
	runtime.GC()
	if m.Quiet != nil {
		m.Quiet()
	}
	before, start := m.cpuTimes(), time.Now()
	bytes, err := work()
	if err != nil {
		return Side{}, err
	}
	side := Side{Value: float64(bytes) / 1e6 / time.Since(start).Seconds(), CPU: map[string]float64{}}
	for name, used := range m.cpuTimes() {
		side.CPU[name] = (used - before[name]).Seconds() / float64(bytes) * (1 << 30)
	}
	return side, nil
}

func (m Meter) cpuTimes() map[string]time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only on a wrong argument
	times := map[string]time.Duration{Client: time.Duration(usage.Utime.Nano() + usage.Stime.Nano())}
	for name, used := range m.Others {
		times[name] = used()
	}
	return times
}

// Fastest tries each contender once. These runs are not reported, since
// the best of several is partly luck.
func Fastest(ctx context.Context, contenders []Contender) (Contender, error) {
	best, most := contenders[0], 0.0
	for _, c := range contenders {
		side, err := c.Run(ctx)
		if err != nil {
			return Contender{}, err
		}
		if side.Value > most {
			best, most = c, side.Value
		}
	}
	return best, nil
}

// Race runs the contenders in rounds, each round in the reverse order of the
// last, and returns every contender's results.
func (m Meter) Race(ctx context.Context, contenders ...Contender) ([][]Side, error) {
	results := make([][]Side, len(contenders))
	for round := range m.Rounds {
		for i := range contenders {
			if round%2 == 1 {
				i = len(contenders) - 1 - i
			}
			side, err := contenders[i].Run(ctx)
			if err != nil {
				return nil, err
			}
			side.Setting = contenders[i].Setting
			results[i] = append(results[i], side)
		}
	}
	return results, nil
}

// Compare races tierlog against the fastest of the baselines.
func (m Meter) Compare(ctx context.Context, work string, tierlog Contender, baselines []Contender) (Row, error) {
	baseline, err := Fastest(ctx, baselines)
	if err != nil {
		return Row{}, fmt.Errorf("%s: %w", work, err)
	}
	results, err := m.Race(ctx, tierlog, baseline)
	if err != nil {
		return Row{}, fmt.Errorf("%s: %w", work, err)
	}
	return NewRow(work, "MB/s", results[0], results[1]), nil
}

// NewRow summarizes the rounds of both sides.
func NewRow(work, unit string, tierlog, baseline []Side) Row {
	byValue := func(a, b Side) int { return cmp.Compare(a.Value, b.Value) }
	row := Row{Work: work, Unit: unit, Tierlog: quantile(tierlog, 0.5, byValue), Baseline: quantile(baseline, 0.5, byValue)}
	for i := range tierlog {
		row.Ratios = append(row.Ratios, tierlog[i].Value/baseline[i].Value)
	}
	row.Ratio = quantile(row.Ratios, 0.5, cmp.Compare)
	return row
}

// quantile returns the q-quantile by the nearest-rank method.
func quantile[T any](values []T, q float64, compare func(a, b T) int) T {
	return slices.SortedFunc(slices.Values(values), compare)[int(math.Ceil(q*float64(len(values))))-1]
}
