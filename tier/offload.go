package tier

import (
	"context"
	"time"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/tier/internal/offload"
)

// DefaultParallel is the default of OffloadOptions.Parallel.
const DefaultParallel = offload.DefaultParallel

// OffloadOptions tune an offload pass. The zero value archives rolled segments.
type OffloadOptions struct {
	// Parallel is the number of uploads at a time. One of more than
	// 16 MiB counts as four.
	Parallel int
	// DryRun reads and checks the segments and reports what would be archived,
	// but writes nothing.
	DryRun bool
	// Adopt assigns the archive to the sources' cluster, even if it belonged to another.
	Adopt bool
	// Active also archives the active segment, up to the high watermark, once its oldest
	// unarchived record may have waited MaxLag. The wait is measured by clocks and file times.
	// Only Retention uses the records' timestamps.
	Active bool
	MaxLag time.Duration
	// Settle is how long a pass may wait for a running broker to checkpoint its high watermarks,
	// if records are waiting for that. Kafka does so every
	// replica.high.watermark.checkpoint.interval.ms (5s). By default those records are left to the
	// next pass.
	Settle time.Duration
	// Lease, if set, shares the work with other replicas' Offloaders: while one uploads a
	// partition the others skip it, until its lease has not been renewed for this long. It only
	// avoids duplicate uploads; passes without it are just as safe. With Lease, Run does not wait
	// for Settle.
	Lease time.Duration
	// Slice, if set, keeps one partition's backlog from holding up the next pass.
	// After this long each partition gets at most one more segment.
	Slice time.Duration
	// Progress, if set, is called with the bytes done and the bytes planned. The total may change.
	// Calls do not overlap.
	Progress func(done, total int64)
	// Recheck, if set, is how often an Offloader reads every manifest again, to
	// notice an archive that was rolled back or emptied and to upload again. That
	// is one GET for each partition and topic.
	Recheck time.Duration
	// Retention, if set, returns the retention limits of the topics that it knows. With Active,
	// records that retention could delete next are then archived at once. For a topic that is
	// missing from the result, that means records whose timestamps are over an hour old. A pass
	// calls it at most once, for the topics that have unarchived records.
	Retention func(ctx context.Context, topics []string) map[string]Retention
	// TopicExists, if set, asks the cluster whether it has a topic with that name
	// and id, to tell a deleted topic from a partition that moved to another broker.
	// Calls may overlap.
	TopicExists func(ctx context.Context, topic, topicID string) (bool, error)
}

// Retention is a topic's retention limits on the brokers. A negative limit means none.
type Retention struct {
	// Time is retention.ms, and Bytes is retention.bytes.
	Time  time.Duration
	Bytes int64
}

// TimeLeft is the least time until retention could delete the first of some unarchived records.
// That record is age old by its timestamp. Together they take bytes, which built up during waited,
// and more are assumed to arrive at that rate. limited is false if r has no limit.
func (r Retention) TimeLeft(age time.Duration, bytes int64, waited time.Duration) (left time.Duration, limited bool) {
	return offload.Retention(r).TimeLeft(age, bytes, waited)
}

// DeletedReplica is a replica that was removed from the broker, or truncated, before the offsets
// [From, To) were archived. They are lost, unless the partition only moved to another broker. An
// Offloader reports it until the archive has them, for at most a day.
type DeletedReplica struct {
	PartitionID
	From int64 `json:"from"`
	To   int64 `json:"to"`
	// TopicDeleted says that the cluster no longer has the topic. The offsets are
	// then recorded as a gap.
	TopicDeleted bool `json:"topicDeleted"`
}

// OffsetRange is the offsets [From, To).
type OffsetRange struct {
	From int64 `json:"from"`
	To   int64 `json:"to"`
}

// OffloadReport is the outcome of one pass.
type OffloadReport struct {
	Partitions []PartitionReport `json:"partitions"`
	// Extents and Bytes are what the pass archived in all.
	Extents int   `json:"extents"`
	Bytes   int64 `json:"bytes"`
	// More says that Slice or Hurry left work that is due.
	More bool `json:"more,omitempty"`
	// DeletedReplicas leaves out those whose topic OffloadOptions.TopicExists found.
	DeletedReplicas []DeletedReplica `json:"deletedReplicas,omitempty"`
}

// WithoutBroker counts the partitions whose log directory no running broker has locked.
func (r OffloadReport) WithoutBroker() (count int) {
	for _, p := range r.Partitions {
		if !p.BrokerRunning && p.TopicID != "" { // without an id, it could not be read
			count++
		}
	}
	return count
}

// PartitionReport is the outcome of a pass for one partition.
type PartitionReport struct {
	PartitionID
	// Extents, Bytes and Records are what this pass archived.
	Extents int   `json:"extents"`
	Bytes   int64 `json:"bytes"`
	Records int64 `json:"records"`
	// Start and End bound the archive after the pass.
	Start int64 `json:"start"`
	End   int64 `json:"end"`
	// RolledEnd is the base offset of the source's active segment.
	RolledEnd int64 `json:"rolledEnd"`
	// HighWatermark is the source's, or -1 if it is not known.
	HighWatermark int64 `json:"highWatermark"`
	// NewGaps were recorded by this pass. Gaps are all that the archive has.
	NewGaps []Gap `json:"newGaps"`
	Gaps    []Gap `json:"gaps"`
	// Superseded says that this pass found an unclean election, or a broker that was
	// restored from an older disk, and set the replaced records aside.
	Superseded bool `json:"superseded"`
	// InDoubt counts the transactions that this pass found to be in doubt.
	InDoubt int `json:"inDoubt"`
	// LagOffsets and LagBytes (an estimate) are what the source has committed past End. LagSince
	// is roughly when the oldest of it was written, or zero if there is none.
	LagOffsets int64     `json:"lagOffsets"`
	LagBytes   int64     `json:"lagBytes"`
	LagSince   time.Time `json:"lagSince,omitzero"`
	// LagTimestamp is the greatest timestamp of the first unarchived batch. It is zero if there is
	// none, if it could not be read, or without OffloadOptions.Retention.
	LagTimestamp time.Time `json:"-"` // a producer may set a year that JSON cannot hold
	// LossAt is the earliest time at which retention could delete an unarchived record. It is zero
	// if there is none, if the topic has no limit, or without OffloadOptions.Retention.
	LossAt time.Time `json:"lossAt,omitzero"`
	// AtRisk says that a running broker's retention could soon delete records of the active
	// segment, which only OffloadOptions.Active would archive.
	AtRisk bool `json:"atRisk,omitempty"`
	// Rescued says that this pass archived records that retention had already deleted, from files
	// that the broker had not yet removed.
	Rescued bool `json:"rescued,omitempty"`
	// BrokerRunning says that a running broker has locked the source's log directory.
	BrokerRunning bool `json:"brokerRunning,omitempty"`
	// Deleted says that the source is a replica that the broker is about to remove.
	Deleted bool `json:"deleted,omitempty"`
	// Removed says that RemoveHistory removed this history, so the source is not archived.
	Removed bool `json:"removed,omitempty"`
	// Diverged says that the source has committed records that cannot be archived, because their
	// offsets belong to a later leader's records or were pruned.
	Diverged bool `json:"diverged,omitempty"`
	// RolledBack says that the archive no longer had what an earlier pass saw there.
	RolledBack bool `json:"rolledBack,omitempty"`
	// BeganAt is where this pass began the partition's history, if that is above 0.
	// The broker had deleted the offsets below it before they were first seen.
	BeganAt int64 `json:"beganAt,omitempty"`
	// BeganLate says, with BeganAt, that the replica is newer than the archive: its first records
	// were written and deleted between two passes. If other partitions of the topic were already
	// archived, those offsets are in NewGaps instead.
	BeganLate bool `json:"beganLate,omitempty"`
	// PastWatermark are the unarchived offsets that a stopped broker has above its last
	// checkpointed high watermark. It is set only by a pass that should archive everything: Drain,
	// or one with Active and no MaxLag. Without CleanShutdown these offsets may well have been
	// committed.
	PastWatermark OffsetRange `json:"pastWatermark,omitzero"`
	CleanShutdown bool        `json:"cleanShutdown,omitempty"`
	// Leased says that another replica is uploading the partition.
	Leased bool `json:"leased,omitempty"`
	// Waiting explains, for display, why records were left for a later pass.
	Waiting string `json:"waiting,omitempty"`
	// Err is why the partition stopped early. What came before it is archived.
	Err error `json:"-"`
}

// Offloader runs offload passes. It remembers how far each partition is
// archived, so that a pass with nothing to do makes no request. Passes must not
// overlap, except as Salvage says.
type Offloader struct {
	passes *offload.Offloader
}

// NewOffloader returns an Offloader without contacting the store.
func (a *Archive) NewOffloader(opts OffloadOptions) *Offloader {
	inner := offload.Options{
		Parallel: opts.Parallel, DryRun: opts.DryRun, Adopt: opts.Adopt, Active: opts.Active, MaxLag: opts.MaxLag, Settle: opts.Settle,
		Lease: opts.Lease, Slice: opts.Slice, Progress: opts.Progress, Recheck: opts.Recheck, TopicExists: opts.TopicExists,
	}
	if opts.Retention != nil {
		inner.Retention = func(ctx context.Context, topics []string) map[string]offload.Retention {
			limits := map[string]offload.Retention{}
			for topic, retention := range opts.Retention(ctx, topics) {
				limits[topic] = offload.Retention(retention)
			}
			return limits
		}
	}
	return &Offloader{passes: offload.New(a.store, a.fetcher, inner)}
}

// Run archives what the sources have committed and the archive lacks, beginning with what
// retention will delete first. It can be stopped at any moment and run again, and may run at the
// same time as other writers. A source from logdir.Dirs.Deleted is archived up to its high
// watermark, regardless of the options.
//
// A partition's failure is in its report, and the other partitions continue. The error is for a
// pass that could not start or was cancelled.
func (o *Offloader) Run(ctx context.Context, sources []logdir.Source) (OffloadReport, error) {
	return newOffloadReport(o.passes.Run(ctx, nil, sources))
}

// RunUntil is like Run, but closing stop has the effect of Hurry.
func (o *Offloader) RunUntil(ctx context.Context, stop <-chan struct{}, sources []logdir.Source) (OffloadReport, error) {
	return newOffloadReport(o.passes.Run(ctx, stop, sources))
}

// Drain is a last pass before stopping. It archives everything below the high
// watermarks, whatever Active, MaxLag, Lease and Slice say.
func (o *Offloader) Drain(ctx context.Context, sources []logdir.Source) (OffloadReport, error) {
	return newOffloadReport(o.passes.Drain(ctx, sources))
}

// Salvage is a pass that uploads only what the broker has already deleted, and will remove within
// a minute. It also creates the manifests of new partitions, and reports on all partitions. Call
// it every few seconds during a long Run. Its report does not count that Run's uploads.
func (o *Offloader) Salvage(ctx context.Context, sources []logdir.Source) (OffloadReport, error) {
	return newOffloadReport(o.passes.Salvage(ctx, sources))
}

// Hurry makes the pass in progress commit the uploads that it has begun, and begin no others. Any
// goroutine may call it.
func (o *Offloader) Hurry() { o.passes.Hurry() }

func newOffloadReport(pass offload.Report, err error) (OffloadReport, error) {
	report := OffloadReport{Partitions: make([]PartitionReport, len(pass.Partitions))}
	for _, d := range pass.DeletedReplicas {
		report.DeletedReplicas = append(report.DeletedReplicas, DeletedReplica{PartitionID(d.ID), d.From, d.To, d.TopicDeleted})
	}
	for i, r := range pass.Partitions {
		report.Partitions[i] = PartitionReport{
			PartitionID: PartitionID(r.ID), Extents: r.Extents, Bytes: r.Bytes, Records: r.Records,
			Start: r.Start, End: r.End, RolledEnd: r.RolledEnd, HighWatermark: r.HighWatermark,
			NewGaps: newGaps(r.NewGaps), Gaps: newGaps(r.Gaps), Superseded: r.Superseded, InDoubt: r.InDoubt,
			LagOffsets: r.LagOffsets, LagBytes: r.LagBytes, LagSince: r.LagSince, Leased: r.Leased, Waiting: r.Waiting, Err: r.Err,
			LagTimestamp: r.LagTimestamp, LossAt: r.LossAt, AtRisk: r.AtRisk, Rescued: r.Rescued, Deleted: r.Deleted,
			BrokerRunning: r.BrokerRunning, Removed: r.Removed, Diverged: r.Diverged, RolledBack: r.RolledBack,
			BeganAt: r.BeganAt, BeganLate: r.BeganLate, PastWatermark: OffsetRange(r.PastWatermark), CleanShutdown: r.CleanShutdown,
		}
		report.Extents += r.Extents
		report.Bytes += r.Bytes
		report.More = report.More || r.More
	}
	return report, err
}

// Offload runs one pass. See Offloader.Run.
func (a *Archive) Offload(ctx context.Context, sources []logdir.Source, opts OffloadOptions) (OffloadReport, error) {
	return a.NewOffloader(opts).Run(ctx, sources)
}
