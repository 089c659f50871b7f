package benchmarks

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/internal/bench"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/bucket/aws"
)

const (
	steadyRate    = 20e6
	steadySegment = 32 * mib
	// floodTime holds two of the sidecar's passes, and four of the broker's checkpoints.
	floodTime = 20 * time.Second
	// warmUp lets the sidecar make its first two passes, and ends halfway to the third.
	warmUp = 15 * time.Second
	// allowedLag also leaves five seconds for a pass, and room for the active segment.
	allowedLag = (10+5+5)*steadyRate + 2*steadySegment
)

// sidecar has one producer flood the broker, while another writes 20 MB/s to a
// second topic. That topic is archived on one side, and not on the other.
func (r *rig) sidecar(b *testing.B) {
	kafka := startBroker(b)
	broker, flooder, steady := kafka.Brokers[0], kafka.Client(b), kafka.Client(b)
	kafka.CreateTopic(b, "flood", 1, "retention.bytes=1", "file.delete.delay.ms=0")
	flood := func(ctx context.Context) (int64, error) {
		end := time.Now().Add(floodTime)
		return r.produce(ctx, flooder, "flood", unlimited(), func(sent int64) bool { return sent < r.size || time.Now().Before(end) })
	}
	_, err := flood(b.Context()) // for the broker's compiler
	must(b, err)

	var topics int
	var rates []float64 // at which the sidecar archived, in MB/s
	side := func(archived bool) bench.Contender {
		return bench.Contender{Run: func(ctx context.Context) (bench.Side, error) {
			topics++
			topic, name := fmt.Sprint("steady-", topics), r.minio.NewBucket(b)
			kafka.CreateTopic(b, topic, 1, fmt.Sprint("segment.bytes=", steadySegment))
			var over atomic.Bool
			var written atomic.Int64
			var writer sync.WaitGroup
			defer writer.Wait()
			defer over.Store(true)
			writer.Go(func() {
				more := func(sent int64) bool { written.Store(sent); return !over.Load() }
				if _, err := r.produce(ctx, steady, topic, rate.NewLimiter(steadyRate, steadyRate), more); err != nil {
					b.Error(err)
				}
			})
			watched := processes{"broker": broker.Process(), "store": r.minio.Process}
			if !archived {
				time.Sleep(warmUp)
				return r.meter(b, watched).Time(func() (int64, error) { return flood(ctx) })
			}
			watched["sidecar"] = testenv.StartProcess(b, r.tierlog(r.direct, name, "sidecar", "--log-dir", broker.LogDirs[0], "--topics", topic, "--metrics-listen", "off"))
			defer watched["sidecar"].Kill()
			time.Sleep(warmUp)
			before, began := r.archivedBytes(b, name, topic), time.Now()
			result, err := r.meter(b, watched).Time(func() (int64, error) { return flood(ctx) })
			stored := r.archivedBytes(b, name, topic)
			rates = append(rates, float64(stored-before)/1e6/time.Since(began).Seconds())
			if written.Load()-stored > allowedLag {
				b.Errorf("the sidecar did not keep up: it archived %d bytes of %d", stored, written.Load())
			}
			return result, err
		}}
	}
	results, err := r.meter(b, nil).Race(b.Context(), side(true), side(false))
	must(b, err)
	slices.Sort(rates)
	r.report.add(bench.NewRow(fmt.Sprintf("produce to Kafka, sidecar at %.0f MB/s", rates[len(rates)/2]), "MB/s", results[0], results[1]), "without", atLeast(0.95))
}

func (r *rig) archivedBytes(b *testing.B, name, topic string) int64 {
	driver, err := aws.New(b.Context(), bucket.S3Config{Bucket: name})
	must(b, err)
	archive, err := tier.Open(b.Context(), driver, tier.Options{})
	must(b, err)
	defer archive.Close()
	partition, err := archive.Partition(b.Context(), tier.PartitionID{Topic: topic})
	must(b, err)
	info, err := partition.Info(b.Context())
	must(b, err)
	return info.Bytes
}
