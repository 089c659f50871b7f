package integration

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/integration/testenv"
)

// sidecar is a running "tierlog sidecar", seen as its operator sees it.
type sidecar struct {
	*testenv.Process
	t    testing.TB
	addr string // --metrics-listen
}

// startSidecar starts cmd, which must listen on addr, and waits until it is ready.
func startSidecar(t testing.TB, cmd *exec.Cmd, addr string) *sidecar {
	t.Helper()
	s := &sidecar{Process: testenv.StartProcess(t, cmd), t: t, addr: addr}
	s.Await(s.probe)
	return s
}

func (s *sidecar) get(path string) (string, error) {
	reply, err := http.Get("http://" + s.addr + path)
	if err != nil {
		return "", err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s answers %s", path, reply.Status)
	}
	body, err := io.ReadAll(reply.Body)
	return string(body), err
}

// probe returns nil if both probes answer 200.
func (s *sidecar) probe() error {
	for _, path := range []string{"/-/healthy", "/-/ready"} {
		if _, err := s.get(path); err != nil {
			return err
		}
	}
	return nil
}

// drain sends SIGTERM and requires a clean exit.
func (s *sidecar) drain() {
	s.t.Helper()
	if status := s.Stop(); status != 0 {
		s.t.Fatalf("the sidecar drained with exit status %d", status)
	}
}

// scraped maps each series, as /metrics spells it, to its value.
type scraped map[string]float64

func (s *sidecar) scrape() scraped {
	s.t.Helper()
	body, err := s.get("/metrics")
	must(s.t, err)
	values := scraped{}
	for line := range strings.Lines(body) {
		if !strings.HasPrefix(line, "tierlog_") {
			continue
		}
		cut := strings.LastIndexByte(line, ' ')
		values[line[:cut]], err = strconv.ParseFloat(strings.TrimSpace(line[cut:]), 64)
		must(s.t, err)
	}
	return values
}

// sum adds up a metric over its labels.
func (m scraped) sum(name string) (total float64) {
	for series, value := range m {
		if series == name || strings.HasPrefix(series, name+"{") {
			total += value
		}
	}
	return total
}

func seriesOf(name string, p testenv.Partition) string {
	return fmt.Sprintf(`%s{partition="%d",topic=%q}`, name, p.Number, p.Topic)
}

// awaitMetric waits until the series is there and has the value.
func (s *sidecar) awaitMetric(series string, want float64) {
	s.t.Helper()
	s.Await(func() error {
		if got, ok := s.scrape()[series]; !ok || got != want {
			return fmt.Errorf("%s is %v (exported: %t), want %v", series, got, ok, want)
		}
		return nil
	})
}

// awaitPasses waits until n passes have begun and succeeded since the call.
func (s *sidecar) awaitPasses(n float64) {
	s.t.Helper()
	const series = `tierlog_passes_total{result="success"}`
	want := s.scrape()[series] + n + 1 // One may be under way.
	s.Await(func() error {
		if got := s.scrape()[series]; got < want {
			return fmt.Errorf("%v passes have succeeded, want %v", got, want)
		}
		return nil
	})
}

// requireGapAlerts has Prometheus evaluate the shipped rules on an hour of the
// sidecar's present figure for p, and requires that many TierlogGap alerts.
func (s *sidecar) requireGapAlerts(p testenv.Partition, want int) {
	s.t.Helper()
	series := seriesOf("tierlog_gap_offsets", p)
	rules := filepath.Join(testenv.Root(s.t), "deploy", "prometheus", "alerts.yml")
	test := filepath.Join(s.t.TempDir(), "gap.yml")
	must(s.t, os.WriteFile(test, fmt.Appendf(nil, `
rule_files: [%q]
tests:
  - interval: 1m
    input_series: [{series: %q, values: "%.0f+0x60"}]
    promql_expr_test:
      - expr: count(ALERTS{alertname="TierlogGap", alertstate="firing", topic=%q}) or vector(0)
        eval_time: 1h
        exp_samples: [{labels: "{}", value: %d}]
`, rules, series, s.scrape()[series], p.Topic, want), 0o644))
	succeed(s.t, exec.Command(testenv.Tool(s.t, "bin/promtool"), "test", "rules", test))
}
