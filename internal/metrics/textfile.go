package metrics

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
)

// Resume takes the time of the last success from an earlier run's textfile, so
// that a failure does not erase it. Call it before Observe. An unreadable file
// counts as no earlier success.
func (o *Offload) Resume(path string) {
	text, _ := os.ReadFile(path)
	for line := range strings.Lines(string(text)) {
		if value, ok := strings.CutPrefix(line, lastSuccessName+" "); ok {
			seconds, _ := strconv.ParseFloat(strings.TrimSpace(value), 64)
			o.lastSuccess.Set(seconds)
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
