package tier

import (
	"context"
	"time"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/tier/internal/offload"
)

// OffloadOptions tune an offload pass. The zero value archives rolled segments.
type OffloadOptions struct {
	// Parallel is the number of uploads at a time. Default 16. One of more than
	// 16 MiB counts as four.
	Parallel int
	// DryRun reads and checks the segments and reports what would be archived,
	// but writes nothing.
	DryRun bool
	// Adopt ties the archive to the sources' cluster, even if it held another's.
	Adopt bool
	// Active also archives the active segment, up to the high watermark, once its
	// oldest unarchived record may have waited MaxLag. That goes by clocks and
	// file times, never by the timestamps in the data.
	Active bool
	MaxLag time.Duration
	// Settle is how long a pass may wait for a running broker to write its high
	// watermarks down, if they hold records back. Kafka does so every
	// replica.high.watermark.checkpoint.interval.ms (5s). By default the records
	// are left to the next pass.
	Settle time.Duration
	// Lease, if set, shares the work with other replicas' Offloaders: while one
	// uploads a partition the others leave it alone, until they have seen no sign
	// of life for this long. It only saves bytes; passes without it are as safe.
	// Run then does not wait for Settle.
	Lease time.Duration
	// Slice, if set, keeps one partition's backlog from holding up the next pass.
	// After this long each partition gets at most one more segment.
	Slice time.Duration
	// Progress, if set, is told of the bytes done and the bytes planned, which
	// may change. Calls do not overlap.
	Progress func(done, total int64)
}

// OffloadReport is the outcome of one pass.
type OffloadReport struct {
	Partitions []PartitionReport `json:"partitions"`
	// Extents and Bytes are what the pass archived in all.
	Extents int   `json:"extents"`
	Bytes   int64 `json:"bytes"`
	// More says that Slice or Hurry left work that is due.
	More bool `json:"more,omitempty"`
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
	// Superseded says that this pass found an unclean election, and set the
	// replaced records aside.
	Superseded bool `json:"superseded"`
	// InDoubt counts the transactions that this pass found to be in doubt.
	InDoubt int `json:"inDoubt"`
	// LagOffsets and LagBytes, an estimate, are what the source has committed past
	// End. LagSince is about when the oldest of it came, or zero if there is none.
	LagOffsets int64     `json:"lagOffsets"`
	LagBytes   int64     `json:"lagBytes"`
	LagSince   time.Time `json:"lagSince,omitzero"`
	// Leased says that another replica is uploading the partition.
	Leased bool `json:"leased,omitempty"`
	// Waiting says, for people, why records were left for a later pass.
	Waiting string `json:"waiting,omitempty"`
	// Err is why the partition stopped early. What came before it is archived.
	Err error `json:"-"`
}

// Offloader runs offload passes. It remembers how far each partition is
// archived, so that a pass with nothing to do makes no request. Passes must not
// overlap.
type Offloader struct {
	passes *offload.Offloader
}

// NewOffloader makes no request.
func (a *Archive) NewOffloader(opts OffloadOptions) *Offloader {
	return &Offloader{passes: offload.New(a.store, a.fetcher, offload.Options(opts))}
}

// Run archives what the sources have committed and the archive lacks, first
// what retention will take first. It can be
// stopped at any moment and run again, and may run beside other writers.
//
// A partition's failure is in its report, and the others go on. The error is for
// a pass that could not start or was cancelled.
func (o *Offloader) Run(ctx context.Context, sources []logdir.Source) (OffloadReport, error) {
	return newOffloadReport(o.passes.Run(ctx, sources))
}

// Drain is a last pass before stopping. It archives everything below the high
// watermarks, whatever Active, MaxLag, Lease and Slice say.
func (o *Offloader) Drain(ctx context.Context, sources []logdir.Source) (OffloadReport, error) {
	return newOffloadReport(o.passes.Drain(ctx, sources))
}

// Hurry has the pass in progress commit the uploads that it has begun, and begin
// no others. Any goroutine may call it.
func (o *Offloader) Hurry() { o.passes.Hurry() }

func newOffloadReport(results []offload.Result, err error) (OffloadReport, error) {
	report := OffloadReport{Partitions: make([]PartitionReport, len(results))}
	for i, r := range results {
		report.Partitions[i] = PartitionReport{
			PartitionID: PartitionID(r.ID), Extents: r.Extents, Bytes: r.Bytes, Records: r.Records,
			Start: r.Start, End: r.End, RolledEnd: r.RolledEnd, HighWatermark: r.HighWatermark,
			NewGaps: newGaps(r.NewGaps), Gaps: newGaps(r.Gaps), Superseded: r.Superseded, InDoubt: r.InDoubt,
			LagOffsets: r.LagOffsets, LagBytes: r.LagBytes, LagSince: r.LagSince, Leased: r.Leased, Waiting: r.Waiting, Err: r.Err,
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
