package tiering

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/metrics"
	"github.com/tierlog/tierlog/tier"
)

const (
	// checkEvery is the longest that a change to a tiered topic's settings goes unnoticed.
	checkEvery = time.Minute
	// maxIdle is the longest wait before a partition with nothing archived to trim is looked at again.
	maxIdle = 15 * time.Minute
	// trimLease is how long other processes leave a trim to the one that began it.
	trimLease = 30 * time.Second
	// trimWindow bounds the time from the check at the leader to the end of the deletion.
	trimWindow = 5 * time.Second
)

// Trimmer trims the tiered topics of which a broker has replicas. Any number may run for one
// partition. One is not safe for concurrent use.
type Trimmer struct {
	Archive *tier.Archive
	Connect func() (Cluster, error)
	Metrics *metrics.Tiering
	// DryRun only says what would be trimmed.
	DryRun bool

	name     string
	policies map[string]tier.TieringPolicy
	checked  time.Time
	// faults are by topic.
	faults     map[string]error
	partitions map[tier.PartitionID]*partition
}

// partition is what a Trimmer remembers, so that it asks the store only when there may be work.
type partition struct {
	id tier.PartitionID
	// due is when there may next be something to trim.
	due time.Time
	// accounted is a log start that is known to be explained.
	accounted int64
	err       error
}

// Change is a move of a partition's log start.
type Change struct {
	tier.PartitionID
	tier.OffsetRange
}

// Result is the outcome of one round.
type Result struct {
	Trims []Change
	// Deletions are those by people that this round was the first to notice. Their From is unknown.
	Deletions []Change
	// Err has all that is wrong now, whichever round found it.
	Err error
}

// Run makes one round over the replicas. It asks Kafka only when a trim may be due, and every checkEvery.
func (t *Trimmer) Run(ctx context.Context, replicas []logdir.Source) (result Result) {
	policies, err := Policies(ctx, t.Archive)
	if err == nil && !reflect.DeepEqual(policies, t.policies) {
		t.policies, t.partitions, t.faults = policies, nil, nil
	}
	due := t.follow(ctx, replicas)
	if len(t.partitions) == 0 && t.policies != nil && tier.StoreDown(err) {
		err = nil // No trim waits for the store.
	}
	if err == nil && len(t.partitions) > 0 && (due || time.Since(t.checked) >= checkEvery) {
		err = t.trimAll(ctx, &result)
	}
	errs := []error{err}
	for _, topic := range slices.Sorted(maps.Keys(t.faults)) {
		errs = append(errs, fmt.Errorf("tiered topic %s: %w", topic, t.faults[topic]))
	}
	for _, p := range t.ordered() {
		if p.err != nil {
			errs, err = append(errs, fmt.Errorf("trimming %s: %w", p.id, p.err)), p.err
		}
	}
	if err != nil && ctx.Err() == nil {
		t.Metrics.TrimErrors.Inc()
	}
	t.Metrics.SetFaults(slices.Collect(maps.Keys(t.faults)))
	result.Err = errors.Join(errs...)
	return result
}

func (t *Trimmer) ordered() []*partition {
	return slices.SortedFunc(maps.Values(t.partitions), func(a, b *partition) int {
		return cmp.Or(cmp.Compare(a.id.Topic, b.id.Topic), cmp.Compare(a.id.Partition, b.id.Partition))
	})
}

// follow notes which replicas are of tiered topics, and reports whether one is due. It measures
// what they hold past their time from the disk alone, so that this works while the store is down.
func (t *Trimmer) follow(ctx context.Context, replicas []logdir.Source) (due bool) {
	partitions, overdue := map[tier.PartitionID]*partition{}, map[tier.PartitionID]int64{}
	for _, replica := range replicas {
		topic, number := replica.Name()
		policy, tiered := t.policies[topic]
		if !tiered {
			continue
		}
		// A replica that cannot be read is the offload pass's to report.
		state, err := replica.State(ctx)
		if err != nil || state.Deleted {
			continue
		}
		id := tier.PartitionID{Topic: topic, TopicID: state.TopicID, Partition: number}
		partitions[id] = cmp.Or(t.partitions[id], &partition{id: id})
		due = due || !time.Now().Before(partitions[id].due)
		// Over the network a log has no files whose age could be seen.
		if id.TopicID == policy.TopicID && len(state.Segments) > 0 && !state.Segments[0].ModTime.IsZero() {
			overdue[id] = overdueBytes(state, time.Now().Add(-localRetention(policy)))
		}
	}
	t.partitions = partitions
	if len(partitions) == 0 {
		t.faults = nil
	}
	t.Metrics.SetOverdue(overdue)
	return due
}

// overdueBytes sums the rolled segments that were last written before the given time.
func overdueBytes(state logdir.State, before time.Time) (bytes int64) {
	for _, segment := range state.Segments[:max(len(state.Segments)-1, 0)] {
		if segment.ModTime.Before(before) {
			bytes += segment.Size
		}
	}
	return bytes
}

func (t *Trimmer) trimAll(ctx context.Context, result *Result) error {
	kafka, err := t.Connect()
	if err != nil {
		return err
	}
	var names []string
	for _, p := range t.ordered() {
		names = append(names, p.id.Topic)
	}
	state, err := kafka.DescribeTopics(ctx, slices.Compact(names))
	if err != nil {
		return err
	}
	t.name, t.checked, t.faults = cmp.Or(t.name, rand.Text()), time.Now(), map[string]error{}
	var mu sync.Mutex
	var work errgroup.Group
	work.SetLimit(4)
	for _, p := range t.ordered() {
		policy, live := t.policies[p.id.Topic], state.Topics[p.id.Topic]
		trimmable, err := fault(policy, live)
		if err != nil {
			t.faults[p.id.Topic] = err
		}
		if !trimmable || p.id.TopicID != policy.TopicID {
			p.due, p.err = time.Now().Add(checkEvery), nil
			continue
		}
		work.Go(func() error {
			var own Result
			p.err = t.advance(ctx, kafka, policy, live, p, &own)
			mu.Lock()
			defer mu.Unlock()
			result.Trims, result.Deletions = append(result.Trims, own.Trims...), append(result.Deletions, own.Deletions...)
			return nil
		})
	}
	return work.Wait()
}

// advance accounts for a partition's log start, before a trim can hide it, and then trims what is due.
func (t *Trimmer) advance(ctx context.Context, kafka Cluster, policy tier.TieringPolicy, live *cluster.Topic, p *partition, result *Result) error {
	logStart, hasLeader := live.StartOffsets[p.id.Partition]
	if !hasLeader {
		return errors.New("the cluster gave no offsets for it: it may have no leader")
	}
	if logStart > p.accounted && !t.DryRun {
		_, noticed, err := Account(ctx, t.Archive, kafka, policy, p.id, logStart)
		if err != nil {
			return err
		}
		p.accounted = logStart
		if noticed {
			t.Metrics.Deletions.Inc()
			result.Deletions = append(result.Deletions, Change{p.id, tier.OffsetRange{To: logStart}})
		}
	}
	if time.Now().Before(p.due) {
		return nil
	}
	retention := localRetention(policy)
	idle := time.Now().Add(min(retention/10, maxIdle))
	archived, err := t.Archive.Partition(ctx, p.id)
	if errors.Is(err, tier.ErrNotArchived) { // a partition that was just added
		p.due = idle
		return nil
	} else if err != nil {
		return err
	}
	trim, obstacle := archived.Trimmable(ctx, logStart, time.Now().Add(-retention))
	if trim.To > logStart {
		done, err := t.trim(ctx, kafka, live, p.id, logStart, trim)
		if !done {
			return errors.Join(err, obstacle)
		}
		result.Trims = append(result.Trims, Change{p.id, tier.OffsetRange{From: logStart, To: trim.To}})
		p.accounted = max(p.accounted, trim.To)
	}
	switch {
	case obstacle != nil:
	case trim.NextAt.IsZero():
		p.due = idle
	default:
		p.due = trim.NextAt.Add(retention)
	}
	return obstacle
}

// trim stores the new log start, checks the leader, and deletes. It does nothing, without an
// error, while another process is trimming the partition.
func (t *Trimmer) trim(ctx context.Context, kafka Cluster, live *cluster.Topic, id tier.PartitionID, logStart int64, trim tier.Trim) (done bool, _ error) {
	if trim.LastEpoch < 0 {
		return false, errors.New("the archive has no leader epoch to compare with the leader's: offload from a replica that has its leader-epoch-checkpoint")
	} else if t.DryRun {
		return true, nil
	}
	now := time.Now()
	state, err := t.Archive.UpdateTrimState(ctx, id, func(s *tier.TrimState) {
		underWay := s.AccountedTo > logStart && now.Sub(time.UnixMilli(s.TrimmedAt)).Abs() < trimLease
		if !underWay || s.Trimmer == t.name {
			s.AccountedTo, s.Trimmer, s.TrimmedAt = max(s.AccountedTo, trim.To), t.name, now.UnixMilli()
		}
	})
	if err != nil || state.Trimmer != t.name {
		return false, err
	}
	if err := checkAndDelete(ctx, kafka, live, id, trim); err != nil {
		// The next process then tries for itself, and reports what it finds.
		_, leaseErr := t.Archive.UpdateTrimState(ctx, id, func(s *tier.TrimState) {
			if s.Trimmer == t.name {
				s.Trimmer, s.TrimmedAt = "", 0
			}
		})
		return false, errors.Join(err, leaseErr)
	}
	t.Metrics.TrimmedOffsets.Add(float64(trim.To - logStart))
	return true, nil
}

// checkAndDelete deletes only if the leader has the records that the archive has.
func checkAndDelete(ctx context.Context, kafka Cluster, live *cluster.Topic, id tier.PartitionID, trim tier.Trim) error {
	ctx, cancel := context.WithTimeout(ctx, trimWindow)
	defer cancel()
	switch leader, err := kafka.AskLeader(ctx, live, id.Partition, trim.LastEpoch); {
	case err != nil:
		return fmt.Errorf("asking its leader: %w", err)
	case leader.TopicID != id.TopicID:
		return errors.New("the topic was deleted or created again")
	case leader.Epoch != trim.LastEpoch || leader.EpochEnd < trim.To:
		return fmt.Errorf("its leader has other records below offset %d than the archive, as after an unclean election: it is trimmed once those are archived", trim.To)
	default:
		return kafka.DeleteRecords(ctx, leader, id.Topic, id.Partition, trim.To)
	}
}
