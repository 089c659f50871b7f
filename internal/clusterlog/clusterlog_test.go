package clusterlog

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket/filesystem"
)

// model is one partition as Kafka keeps it, for the faults that a real broker cannot be made to have at a chosen moment.
type model struct {
	mu              sync.Mutex
	lead            cluster.Lead
	log             []record.Batch
	start, end      int64
	epochs          []logdir.Epoch
	hidden, deleted bool
	// onFetch may change the model before a fetch, or answer it.
	onFetch func(cluster.FetchRequest) *cluster.Fetched
}

func newModel() *model {
	return &model{lead: cluster.Lead{Topic: "orders", TopicID: [16]byte{1}}, epochs: []logdir.Epoch{{}}}
}

func (m *model) write(t *testing.T, records, size int) {
	list := make([]record.Record, records)
	for i := range list {
		list[i] = record.Record{Timestamp: time.Now().UnixMilli(), Value: make([]byte, size)}
	}
	batch, err := record.AppendBatch(nil, list, record.BatchOptions{BaseOffset: m.end, LeaderEpoch: m.lead.Epoch})
	must(t, err)
	m.log, m.end = append(m.log, batch), m.end+int64(records)
}

// elect gives the lead to a replica that has only the first batches.
func (m *model) elect(bump int32, batches int) {
	if batches < len(m.log) {
		m.log, m.end = m.log[:batches:batches], m.log[batches].BaseOffset()
	}
	m.lead.Epoch += bump
	m.epochs = append(slices.DeleteFunc(m.epochs, func(e logdir.Epoch) bool { return e.StartOffset >= m.end }), logdir.Epoch{Epoch: m.lead.Epoch, StartOffset: m.end})
}

func (m *model) deleteBatches(n int) {
	m.start, m.log = m.log[n-1].NextOffset(), m.log[n:]
	for len(m.epochs) > 1 && m.epochs[1].StartOffset <= m.start {
		m.epochs = m.epochs[1:]
	}
	m.epochs[0].StartOffset = max(m.epochs[0].StartOffset, m.start)
}

func (m *model) List(context.Context) (cluster.Listing, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.hidden || m.deleted {
		return cluster.Listing{ClusterID: "cluster"}, nil
	}
	return cluster.Listing{ClusterID: "cluster", Leads: map[string][]cluster.Lead{m.lead.Topic: {m.lead}}}, nil
}

func (m *model) Denied(_ context.Context, topics []string) ([]string, error) {
	if m.deleted {
		return nil, nil
	}
	return topics, nil
}

func (*model) Rack() string { return "" }

func (m *model) HasTopicID(_ context.Context, lead cluster.Lead) (bool, error) {
	return lead.TopicID == m.lead.TopicID, nil
}

func (m *model) LogStarts(context.Context, []cluster.Lead) []cluster.Answer {
	return []cluster.Answer{{Offset: m.start}}
}

func (m *model) HighWatermarks(context.Context, []cluster.Lead) []cluster.Answer {
	return []cluster.Answer{{Offset: m.end}}
}

// EpochEnds follows Kafka's LeaderEpochFileCache.endOffsetFor.
func (m *model) EpochEnds(_ context.Context, _ []cluster.Lead, epochs []int32) []cluster.Answer {
	higher := slices.IndexFunc(m.epochs, func(e logdir.Epoch) bool { return e.Epoch > epochs[0] })
	if higher == 0 {
		return []cluster.Answer{{Epoch: epochs[0], Offset: m.epochs[0].StartOffset}}
	}
	return []cluster.Answer{{Epoch: m.epochs[higher-1].Epoch, Offset: m.epochs[higher].StartOffset}}
}

func (m *model) Fetch(_ context.Context, asked cluster.FetchRequest) (cluster.Fetched, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.onFetch != nil {
		if answer := m.onFetch(asked); answer != nil {
			return *answer, nil
		}
	}
	switch {
	case asked.TopicID != m.lead.TopicID:
		return cluster.Fetched{}, kerr.UnknownTopicID
	case asked.Epoch != m.lead.Epoch:
		return cluster.Fetched{}, kerr.FencedLeaderEpoch
	case asked.Offset < m.start || asked.Offset > m.end:
		return cluster.Fetched{}, kerr.OffsetOutOfRange
	}
	return *reply(m.log, asked), nil
}

func reply(log []record.Batch, asked cluster.FetchRequest) *cluster.Fetched {
	var data []byte
	for _, batch := range log {
		if batch.NextOffset() > asked.Offset && len(data) == 0 {
			data = append(data, batch...)
		} else if batch.NextOffset() > asked.Offset {
			data = append(data, batch[:min(len(batch), max(int(asked.MaxBytes)-len(data), 0))]...)
		}
	}
	return &cluster.Fetched{Batches: data, Follower: -1}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// rig archives a model.
type rig struct {
	*model
	t         *testing.T
	cluster   *Cluster
	archive   *tier.Archive
	offloader *tier.Offloader
}

func inRig(t *testing.T, opts tier.OffloadOptions, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{model: newModel(), t: t}
		r.cluster = New(Options{Connect: func() (Kafka, error) { return r.model, nil }, BufferBytes: MinBufferBytes, Rack: "near"})
		store, err := filesystem.New(t.TempDir())
		must(t, err)
		r.archive, err = tier.Open(t.Context(), store, tier.Options{SingleWriter: true})
		must(t, err)
		defer r.archive.Close()
		opts.Active, opts.Retention = true, func(context.Context, []string) map[string]tier.Retention { return nil }
		r.offloader = r.archive.NewOffloader(opts)
		test(t, r)
		if !r.cluster.buffer.TryAcquire(MinBufferBytes) {
			t.Error("some of the buffer was not given back")
		}
	})
}

func (r *rig) pass() tier.PartitionReport {
	r.t.Helper()
	sources, _, err := r.cluster.Partitions(r.t.Context())
	must(r.t, err)
	report, err := r.offloader.Run(r.t.Context(), sources)
	must(r.t, err)
	return report.Partitions[0]
}

// requireArchived makes a pass, and compares the archive with the leader's log.
func (r *rig) requireArchived() {
	r.t.Helper()
	report := r.pass()
	must(r.t, report.Err)
	if report.End != r.end {
		r.t.Fatalf("the log ends at %d: %+v", r.end, report)
	}
	archived, err := r.archive.Partition(r.t.Context(), report.PartitionID)
	must(r.t, err)
	time.Sleep(time.Minute) // for a reader to refresh its manifest
	cursor, err := archived.Read(r.t.Context(), r.start)
	must(r.t, err)
	defer cursor.Close()
	for _, want := range r.log {
		if got, err := cursor.Next(r.t.Context()); err != nil || !slices.Equal(got, want) {
			r.t.Fatalf("the archive lacks the leader's batch at offset %d: %v", want.BaseOffset(), err)
		}
	}
	if _, err := cursor.Next(r.t.Context()); !errors.Is(err, io.EOF) {
		r.t.Fatalf("the archive goes on after the log: %v", err)
	}
}

func TestTheArchiveFollowsElectionsAndRetentionAtAnyFetch(t *testing.T) {
	for seed := range uint64(25) {
		inRig(t, tier.OffloadOptions{}, func(t *testing.T, r *rig) {
			random := rand.New(rand.NewPCG(seed, 17))
			change := func() {
				switch n := len(r.log); random.IntN(6) {
				case 0:
					r.elect(1+random.Int32N(3), n)
				case 1:
					r.elect(1, random.IntN(n+1))
				case 2:
					if n > 0 {
						r.deleteBatches(1 + random.IntN(n))
					}
				default:
					r.write(t, 1+random.IntN(3), random.IntN(50))
				}
			}
			for range 6 {
				for range random.IntN(12) {
					change()
				}
				r.onFetch = func(cluster.FetchRequest) *cluster.Fetched {
					if random.IntN(3) == 0 {
						change()
					}
					return nil
				}
				must(t, r.pass().Err)
				r.onFetch = nil
				r.write(t, 1, 1)
				r.requireArchived()
				sources, _, _ := r.cluster.Partitions(t.Context())
				if state, err := sources[0].State(t.Context()); err != nil || !slices.Equal(state.Epochs, r.epochs) {
					t.Fatalf("seed %d: the leader has the epochs %v, and the state %v: %v", seed, r.epochs, state.Epochs, err)
				}
			}
		})
	}
}

func TestAFollowerIsUsedOnlyWhileItHasTheLeadersRecords(t *testing.T) {
	inRig(t, tier.OffloadOptions{}, func(t *testing.T, r *rig) {
		var followerLog []record.Batch
		var fromLeader int
		r.onFetch = func(asked cluster.FetchRequest) *cluster.Fetched {
			switch {
			case asked.From == 2:
				return reply(followerLog, asked)
			case asked.Rack == "near":
				return &cluster.Fetched{Follower: 2}
			}
			fromLeader++
			return nil
		}
		r.write(t, 2, 10)
		followerLog = r.log
		r.requireArchived()
		if fromLeader > 0 {
			t.Errorf("%d fetches went past the follower", fromLeader)
		}
		r.write(t, 2, 10)
		followerLog = r.log
		r.elect(1, 1)
		r.write(t, 2, 20)
		r.requireArchived()
	})
}

func TestAnEmptyReplyIsNeverTheEndOfTheLog(t *testing.T) {
	inRig(t, tier.OffloadOptions{}, func(t *testing.T, r *rig) {
		r.write(t, 1, 10)
		r.onFetch = func(cluster.FetchRequest) *cluster.Fetched { return &cluster.Fetched{Follower: -1} }
		if report := r.pass(); report.End != 0 || report.Err == nil || !strings.Contains(report.Err.Error(), "remote.fetch.max.wait.ms") {
			t.Errorf("want an error and nothing archived: %+v", report)
		}
		throttled := 0
		r.onFetch = func(cluster.FetchRequest) *cluster.Fetched {
			if throttled++; throttled%(3*maxEmptyReplies) == 0 {
				return nil
			}
			return &cluster.Fetched{Follower: -1, Throttled: true}
		}
		r.requireArchived()
	})
}

func TestADamagedBatchStopsThePartitionAfterWhatCameBefore(t *testing.T) {
	for _, position := range []int{record.HeaderSize + 3, 16} { // a record, and the magic byte
		inRig(t, tier.OffloadOptions{}, func(t *testing.T, r *rig) {
			for range 3 {
				r.write(t, 1, 10)
			}
			r.log[1][position] ^= 0x40
			if report := r.pass(); report.End != 1 || !errors.Is(report.Err, record.ErrCorrupt) {
				t.Errorf("want one offset and damage: %+v", report)
			}
		})
	}
}

func TestAnOldBrokersTopicThatIsMadeAgainStaysOutOfTheOldHistory(t *testing.T) {
	inRig(t, tier.OffloadOptions{}, func(t *testing.T, r *rig) {
		r.write(t, 1, 10)
		r.onFetch = func(asked cluster.FetchRequest) *cluster.Fetched {
			r.lead.TopicID = [16]byte{2}
			fetched := reply(r.log, asked)
			fetched.ByName = true
			return fetched
		}
		if report := r.pass(); report.Extents > 0 || report.Waiting == "" {
			t.Errorf("the old history got the new topic's records: %+v", report)
		}
		r.requireArchived()
	})
}

func TestATopicThatIsHiddenIsReportedAndNotTakenForDeleted(t *testing.T) {
	inRig(t, tier.OffloadOptions{MaxLag: time.Hour}, func(t *testing.T, r *rig) {
		r.write(t, 1, 10)
		r.pass()
		r.hidden = true
		for range 2 {
			sources, _, listErr := r.cluster.Partitions(t.Context())
			report, err := r.offloader.Run(t.Context(), sources)
			if err := cmp.Or(err, listErr); !errors.Is(err, errHidden) || len(report.DeletedReplicas) > 0 {
				t.Errorf("%v, and %+v", err, report)
			}
		}
	})
}

func TestTheFirstPassAfterADeletionRecordsTheGap(t *testing.T) {
	gone := func(context.Context, string, string) (bool, error) { return false, nil }
	inRig(t, tier.OffloadOptions{MaxLag: time.Hour, TopicExists: gone}, func(t *testing.T, r *rig) {
		r.write(t, 3, 10)
		id := r.pass().PartitionID
		r.deleted = true
		sources, _, err := r.cluster.Partitions(t.Context())
		must(t, err)
		_, err = r.offloader.Drain(t.Context(), sources)
		must(t, err)
		archived, err := r.archive.Partition(t.Context(), id)
		must(t, err)
		if info, err := archived.Info(t.Context()); err != nil || !slices.Equal(info.Gaps, []tier.Gap{{From: 0, To: 3}}) {
			t.Errorf("want the gap 0-2: %+v, %v", info, err)
		}
	})
}

func TestExtentsAreCutBySizeAndLag(t *testing.T) {
	inRig(t, tier.OffloadOptions{MaxLag: 15 * time.Minute}, func(t *testing.T, r *rig) {
		const batch = 100 << 10
		r.write(t, 1, batch)
		fetches := 0
		r.onFetch = func(cluster.FetchRequest) *cluster.Fetched { fetches++; return nil }
		for range 14 {
			if report := r.pass(); report.Extents > 0 || report.LagOffsets != 1 || fetches != 1 {
				t.Fatalf("a quiet partition cost %d fetches: %+v", fetches, report)
			}
			time.Sleep(time.Minute)
		}
		time.Sleep(time.Minute)
		r.requireArchived()
		for range 200 { // more than the buffer, and less than one commit
			r.write(t, 1, batch)
		}
		if report := r.pass(); report.End != r.end || report.Extents < 10 || report.Extents > 20 {
			t.Errorf("want 20 MiB in extents of 1 to 2 MiB: %+v", report)
		}
	})
}
