package benchmarks

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/bench"
)

// shape is a log directory.
type shape struct {
	partitions         int32
	size, segmentBytes int64 // of each partition
}

// scaling runs the program on ten times the work, in each of four directions.
func (r *rig) scaling(b *testing.B) {
	oneBatch := int64(record.Batches(r.workload.Batches).Size() / len(r.workload.Batches))
	for _, grown := range []struct {
		name, work   string
		small, large shape
		// inDirectory keeps the store's time for each request from hiding the program's own.
		inDirectory bool
	}{
		{"partitions", "100 to 1,000 partitions of 256 KiB", shape{100, mib / 4, mib}, shape{1000, mib / 4, mib}, false},
		{"extents", "400 to 4,000 extents of 128 KiB", shape{1, 50 * mib, mib / 8}, shape{1, 500 * mib, mib / 8}, false},
		{"segments", "2,000 to 20,000 segments of one batch, in a directory", shape{1, 2000 * oneBatch, 1}, shape{1, 20_000 * oneBatch, 1}, true},
		{"size", "a segment of 200 to 2,000 MiB", shape{1, 200 * mib, 200 * mib}, shape{1, 2000 * mib, 2000 * mib}, false},
	} {
		b.Run(grown.name, func(b *testing.B) {
			var costs [2][4][]bench.Side // by shape, figure and round
			var contenders []bench.Contender
			for i, s := range []shape{grown.large, grown.small} {
				dir := b.TempDir()
				for partition := range s.partitions {
					must(b, r.workload.WriteLog(b.Context(), dir, partition, s.size, s.segmentBytes))
				}
				contenders = append(contenders, bench.Contender{Run: func(ctx context.Context) (bench.Side, error) {
					name := r.minio.NewBucket(b)
					command := func(args ...string) *exec.Cmd { return r.tierlog(r.direct, name+"/bench", args[0], args[1:]...) }
					if grown.inDirectory {
						archive := b.TempDir()
						command = func(args ...string) *exec.Cmd {
							return exec.Command(filepath.Join(r.programs, "tierlog"), append(args, "--archive", archive)...)
						}
					}
					seconds, peak := r.cost(b, command("offload", "--log-dir", dir))
					readSeconds, readPeak := r.cost(b, command("consume", "--topic", "events"))
					for figure, value := range []float64{seconds, readSeconds, peak, readPeak} {
						costs[i][figure] = append(costs[i][figure], bench.Side{Value: value})
					}
					return bench.Side{}, r.suite(b, r.direct, name).Clear(ctx)
				}})
			}
			_, err := bench.Meter{Rounds: 3}.Race(b.Context(), contenders...)
			must(b, err)
			row := growth{work: grown.work}
			for figure, unit := range []string{"s", "s", "MiB", "MiB"} {
				row.figures = append(row.figures, bench.NewRow("", unit, costs[0][figure], costs[1][figure]))
			}
			r.report.addGrowth(row)
		})
	}
}

// cost runs a command, and returns its time and its peak resident MiB.
func (r *rig) cost(b *testing.B, cmd *exec.Cmd) (seconds, peak float64) {
	report := filepath.Join(b.TempDir(), "peak")
	measured := exec.Command(filepath.Join(r.programs, "peakrss"), append([]string{report}, cmd.Args...)...)
	null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	must(b, err)
	defer null.Close()
	measured.Env, measured.Stdout = cmd.Env, null
	r.quiet(b)
	start := time.Now()
	succeed(b, measured)
	seconds = time.Since(start).Seconds()
	figure, err := os.ReadFile(report)
	must(b, err)
	peak, err = strconv.ParseFloat(string(figure), 64)
	must(b, err)
	return seconds, peak / mib
}
