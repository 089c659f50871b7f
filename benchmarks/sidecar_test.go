package benchmarks

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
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
	// A pass is slow on a flooded disk, and the second may end later. The flood then goes on until
	// twoPasses bytes are archived, so that it meets all the work that it should.
	twoPasses = 20*steadyRate - 2*steadySegment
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
	// flood lasts for the given time, and then until done, if that is not nil, returns.
	flood := func(ctx context.Context, atLeast time.Duration, done func() error) (int64, error) {
		var over atomic.Bool
		var clock errgroup.Group
		clock.Go(func() error {
			defer over.Store(true)
			time.Sleep(atLeast)
			if done == nil {
				return nil
			}
			return done()
		})
		sent, err := r.produce(ctx, flooder, "flood", unlimited(), func(sent int64) bool { return sent < r.size || !over.Load() })
		return sent, errors.Join(err, clock.Wait())
	}
	_, err := flood(b.Context(), floodTime, nil) // for the broker's compiler
	must(b, err)

	var topics int
	var rates []float64 // at which the sidecar archived, in MB/s
	// A flood slows down once the page cache is full, so the side without a sidecar must last as long as the other.
	lastFlood := floodTime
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
				return r.meter(b, watched).Time(func() (int64, error) { return flood(ctx, lastFlood, nil) })
			}
			watched["sidecar"] = testenv.StartProcess(b, r.tierlog(r.direct, name, "sidecar", "--log-dir", broker.LogDirs[0], "--topics", topic, "--metrics-listen", "off"))
			defer watched["sidecar"].Kill()
			time.Sleep(warmUp)
			before, err := archivedBytes(ctx, name, topic)
			must(b, err)
			var began time.Time
			var stored int64
			result, err := r.meter(b, watched).Time(func() (int64, error) {
				began = time.Now()
				return flood(ctx, floodTime, func() (err error) {
					for {
						stored, err = archivedBytes(ctx, name, topic)
						if err != nil || stored-before >= twoPasses || time.Since(began) > 3*floodTime {
							return err
						}
						time.Sleep(time.Second / 2)
					}
				})
			})
			lastFlood = time.Since(began)
			rates = append(rates, float64(stored-before)/1e6/lastFlood.Seconds())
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

func archivedBytes(ctx context.Context, name, topic string) (int64, error) {
	driver, err := aws.New(ctx, bucket.S3Config{Bucket: name})
	if err != nil {
		return 0, err
	}
	archive, err := tier.Open(ctx, driver, tier.Options{})
	if err != nil {
		return 0, err
	}
	defer archive.Close()
	partition, err := archive.Partition(ctx, tier.PartitionID{Topic: topic})
	if err != nil {
		return 0, err
	}
	info, err := partition.Info(ctx)
	return info.Bytes, err
}
