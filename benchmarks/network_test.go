package benchmarks

import (
	"context"
	"io"
	"maps"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/internal/bench"
)

// network compares offload --source cluster with a consumer and an upload that run at once, and so with the slower of them.
func (r *rig) network(b *testing.B) {
	const topic = "fetched"
	ctx, kafka, name := b.Context(), startBroker(b), r.minio.NewBucket(b)
	broker := kafka.Brokers[0]
	kafka.CreateTopic(b, topic, 1)
	producer := kafka.Client(b, kgo.ProducerLinger(5*time.Millisecond), kgo.ProducerBatchMaxBytes(bench.BatchBytes))
	total, err := r.produce(ctx, producer, topic, unlimited(), func(sent int64) bool { return sent < r.size })
	must(b, err)
	segments, err := filepath.Glob(filepath.Join(broker.PartitionDir(testenv.Partition{Topic: topic}), "*.log"))
	must(b, err)

	for _, via := range []route{r.direct, r.distant} {
		b.Run(via.name, func(b *testing.B) {
			store, watched := r.suite(b, via, name).Store, maps.Clone(via.processes)
			defer func() { must(b, store.Clear(ctx)) }()
			watched["broker"] = broker.Process()
			meter := r.meter(b, watched)
			meter.Rounds = 3
			archiving := bench.Contender{Run: func(ctx context.Context) (bench.Side, error) {
				must(b, store.Clear(ctx))
				cmd := r.tierlog(via, name+"/bench", "offload", "--source", "cluster", "--bootstrap-server", broker.Addr)
				side, err := meter.Time(func() (int64, error) { return total, cmd.Run() })
				if err == nil {
					side.CPU["tierlog"] = (cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds() * gib / float64(total)
				}
				return side, err
			}}
			plain := bench.Contender{Setting: "16 × 64 MiB", Run: func(ctx context.Context) (bench.Side, error) {
				must(b, store.Clear(ctx))
				return meter.Time(func() (int64, error) {
					var both errgroup.Group
					both.Go(func() error { return consumeAll(ctx, broker.Addr, topic, 16*mib, total) })
					both.Go(func() error { return uploadFiles(ctx, store.Raw, segments) })
					return total, both.Wait()
				})
			}}
			row, err := meter.Compare(ctx, "offload over the network", archiving, []bench.Contender{plain})
			must(b, err)
			r.report.add(via.mark(row), "a consumer beside an upload", atLeast(0.8))
		})
	}
}

func uploadFiles(ctx context.Context, raw bench.Raw, paths []string) error {
	for _, path := range paths {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		length, err := file.Seek(0, io.SeekEnd)
		if err == nil {
			err = raw.Put(ctx, filepath.Base(path), io.NewSectionReader(file, 0, length), 64*mib, 16)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
