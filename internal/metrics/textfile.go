package metrics

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
)

// Resume takes the times of the last success and of current snapshots from an earlier run's
// textfile, so that a failure does not erase them. Call it before Observe. An unreadable file
// counts as no earlier success.
func (o *Offload) Resume(path string) {
	text, _ := os.ReadFile(path)
	for line := range strings.Lines(string(text)) {
		name, value, _ := strings.Cut(line, " ")
		seconds, _ := strconv.ParseFloat(strings.TrimSpace(value), 64)
		switch name {
		case lastSuccessName:
			o.lastSuccess.Set(seconds)
		case snapshotsCurrentName:
			if own := o.snapshotsCurrent.Load(); own == nil || *own == 0 {
				o.snapshotsCurrent.Store(&seconds)
			}
		}
	}
}

// WriteTextfile replaces path atomically, for node_exporter's textfile
// collector. It leaves out the process's own metrics, which would clash there.
func (o *Offload) WriteTextfile(path string) error {
	if err := prometheus.WriteToTextfile(path, o.registry); err != nil {
		return fmt.Errorf("write the metrics to %s: %w", path, err)
	}
	return nil
}
