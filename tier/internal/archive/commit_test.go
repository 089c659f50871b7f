package archive

import (
	"context"
	"testing"
	"time"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/integration/intercept"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
	"github.com/tierlog/tierlog/tier/internal/manifest"
)

// cycle is the number of commits after which a manifest has spilled a page.
const cycle = 64

// grown is a partition that counts the requests and bytes of its commits.
type grown struct {
	Partition
	head            Head
	requests, bytes int64
}

func grow(t testing.TB, extents int) *grown {
	g := &grown{}
	b := intercept.Bucket(buckettest.NewMemory(), func(_ context.Context, call intercept.Call, do func() error) error {
		g.requests, g.bytes = g.requests+1, g.bytes+call.Length
		return do()
	})
	g.Partition = NewStore(b, Options{SingleWriter: true}).Partition(ID{Topic: "t", TopicID: logdir.NoTopicID})
	var err error
	g.head, err = g.Create(t.Context(), g.Initial(0))
	if err != nil {
		t.Fatal(err)
	}
	for ; extents > 0; extents -= 2000 {
		g.add(t, min(extents, 2000))
	}
	g.requests, g.bytes = 0, 0
	return g
}

func (g *grown) add(t testing.TB, n int) {
	var err error
	g.head, err = g.Commit(t.Context(), g.head, func(m *manifest.Manifest, pages manifest.PageStore) error {
		extents := make([]manifest.Extent, n)
		for i := range extents {
			base := m.End + int64(i)*1_000_000
			extents[i] = manifest.Extent{
				Base: base, End: base + 1_000_000, Object: manifest.ObjectName(base, 0, Unique()), Size: 1 << 30, Records: 1_000_000,
				MinTimestamp: 1_700_000_000_000, MaxTimestamp: 1_700_000_000_000, ArchivedAt: 1_700_000_000_000,
			}
		}
		return m.Add(t.Context(), pages, extents, nil)
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestACommitCostsAboutTheSameAtAnySize(t *testing.T) {
	small, large := grow(t, 100), grow(t, 100_000)
	for range cycle {
		small.add(t, 1)
		large.add(t, 1)
	}
	t.Logf("%d commits: %d requests and %d bytes at 100 extents, %d and %d at 100,000", cycle, small.requests, small.bytes, large.requests, large.bytes)
	if large.requests > 2*small.requests || large.bytes > 2*small.bytes {
		t.Error("more than twice the cost")
	}
}

func BenchmarkCommitAt100000ExtentsVersus100(b *testing.B) {
	large := grow(b, 100_000)
	var took [2]time.Duration
	for b.Loop() {
		for i, g := range []*grown{grow(b, 100), large} {
			began := time.Now()
			for range cycle {
				g.add(b, 1)
			}
			took[i] += time.Since(began)
		}
	}
	b.ReportMetric(float64(took[1])/float64(took[0]), "times")
}
