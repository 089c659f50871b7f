package benchmarks

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tierlog/tierlog/internal/bench"
)

// A meter counts the machine's own times as it does those of a process, under these names.
const (
	idleCores = "idle cores"
	busyDisk  = "busy disk"
)

// clockTick is the unit of the CPU times in proc(5).
const clockTick = 10 * time.Millisecond

// machineLoad shows how much of the time the cores and the disk were busy, which tells what limits a rate.
func machineLoad(side bench.Side) string {
	seconds := gib / (side.Value * 1e6) // for each GiB, as the times are
	disk := "unknown"
	if busy, known := side.CPU[busyDisk]; known {
		disk = fmt.Sprintf("%.0f%%", min(100*busy/seconds, 100))
	}
	return fmt.Sprintf("%.0f%%, %s", 100-100*side.CPU[idleCores]/seconds/float64(runtime.NumCPU()), disk)
}

// idleTime includes the time in which a core waited for the disk.
func idleTime(b *testing.B) time.Duration {
	const idle, iowait = 4, 5
	return sumOfFields(b, "/proc/stat", idle, iowait) * clockTick
}

// diskClock counts how long the disk that has dir has had requests in flight. There is none for tmpfs or an overlay.
func diskClock(b *testing.B, dir string) (_ func() time.Duration, exists bool) {
	const ioTicks = 9
	var stat unix.Stat_t
	must(b, unix.Stat(dir, &stat))
	device := uint64(stat.Dev) //nolint:unconvert // It has another type on some systems.
	path := fmt.Sprintf("/sys/dev/block/%d:%d/stat", unix.Major(device), unix.Minor(device))
	_, err := os.Stat(path)
	return func() time.Duration { return sumOfFields(b, path, ioTicks) * time.Millisecond }, err == nil
}

func cpuTime(b *testing.B, process int) time.Duration {
	const utime, stime = 13, 14 // if the name has no space
	return sumOfFields(b, fmt.Sprintf("/proc/%d/stat", process), utime, stime) * clockTick
}

func sumOfFields(b *testing.B, path string, positions ...int) (sum time.Duration) {
	text, err := os.ReadFile(path)
	must(b, err)
	fields := strings.Fields(string(text))
	for _, i := range positions {
		var count time.Duration
		_, err := fmt.Sscan(fields[i], &count)
		must(b, err)
		sum += count
	}
	return sum
}
