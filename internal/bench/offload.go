package bench

import (
	"cmp"
	"context"
	"fmt"
	"io"

	"github.com/dustin/go-humanize"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/tier"
)

// Suite compares tierlog with raw transfers on one store. It leaves objects
// there: see Store.Clear.
type Suite struct {
	Meter
	Store
	// Archive and Offloading are tierlog's settings.
	Archive    tier.Options
	Offloading tier.OffloadOptions
}

// split is how a raw transfer is divided into requests.
type split struct {
	parallel int
	size     int64
}

func (s split) String() string {
	return fmt.Sprintf("%d × %s", s.parallel, humanize.IBytes(uint64(s.size)))
}

func (s Suite) open(ctx context.Context, requests *tally) (*tier.Archive, error) {
	return tier.Open(ctx, counted{s.Bucket, requests}, s.Archive)
}

// time is Meter.Time with a count of requests.
func (s Suite) time(work func(*tally) (int64, error)) (Side, error) {
	var requests tally
	side, err := s.Time(func() (int64, error) { return work(&requests) })
	side.Requests = requests.Load()
	return side, err
}

// Offload compares the first offload of a log directory from Workload.WriteLog,
// from the probe of the store to the last commit, with an upload of its segments.
func (s Suite) Offload(ctx context.Context, dir string) (Row, error) {
	_, segments, err := rolledSegments(ctx, dir)
	if err != nil {
		return Row{}, err
	}
	baselines, err := s.Uploaders(ctx, dir)
	if err != nil {
		return Row{}, err
	}
	work := fmt.Sprintf("offload, %s segments", humanize.IBytes(uint64(segments[0].Size)))
	return s.Compare(ctx, work, s.Offloader(dir), baselines)
}

// Uploaders are the baselines of Offload.
func (s Suite) Uploaders(ctx context.Context, dir string) (baselines []Contender, _ error) {
	source, segments, err := rolledSegments(ctx, dir)
	if err != nil {
		return nil, err
	}
	splits := []split{{4, 64 << 20}, {16, 16 << 20}, {16, 64 << 20}, {64, 16 << 20}}
	if size := segments[0].Size; size <= 16<<20 {
		splits = []split{{8, size}, {32, size}, {128, size}}
	}
	for _, how := range splits {
		baselines = append(baselines, Contender{how.String(), s.onEmptyStore(dir, func(ctx context.Context, requests *tally) (int64, error) {
			return s.upload(ctx, source, segments, how, requests)
		})})
	}
	return baselines, nil
}

// Offloader is tierlog's side of Offload.
func (s Suite) Offloader(dir string) Contender {
	return Contender{Run: s.onEmptyStore(dir, func(ctx context.Context, requests *tally) (int64, error) {
		source, _, err := rolledSegments(ctx, dir)
		if err != nil {
			return 0, err
		}
		return s.offload(ctx, source, requests)
	})}
}

// onEmptyStore also reads dir's segments first. An offload leaves the page cache as it found it, and so would
// otherwise pay for a cold start in every round, and an upload only once.
func (s Suite) onEmptyStore(dir string, work func(context.Context, *tally) (int64, error)) func(context.Context) (Side, error) {
	return func(ctx context.Context) (Side, error) {
		if err := cmp.Or(s.Clear(ctx), readSegments(ctx, dir)); err != nil {
			return Side{}, err
		}
		return s.time(func(requests *tally) (int64, error) { return work(ctx, requests) })
	}
}

func readSegments(ctx context.Context, dir string) error {
	source, segments, err := rolledSegments(ctx, dir)
	if err != nil {
		return err
	}
	for _, info := range segments {
		segment, err := source.OpenSegment(ctx, info.BaseOffset)
		if err != nil {
			return err
		}
		_, err = io.Copy(io.Discard, io.NewSectionReader(segment, 0, segment.Size()))
		if err := cmp.Or(err, segment.Close()); err != nil {
			return err
		}
	}
	return nil
}

// Fill clears the store and archives a log directory, for Scan and PointReads.
func (s Suite) Fill(ctx context.Context, dir string) error {
	source, _, err := rolledSegments(ctx, dir)
	if err == nil {
		err = s.Clear(ctx)
	}
	if err == nil {
		_, err = s.offload(ctx, source, new(tally))
	}
	return err
}

func rolledSegments(ctx context.Context, dir string) (logdir.Source, []logdir.SegmentInfo, error) {
	dirs, err := logdir.Open(dir)
	if err != nil {
		return nil, nil, err
	}
	partitions, err := dirs.Partitions(ctx)
	if err != nil {
		return nil, nil, err
	}
	partition := partitions[0]
	state, err := partition.State(ctx)
	if err != nil {
		return nil, nil, err
	}
	return partition, state.Segments[:len(state.Segments)-1], nil
}

func (s Suite) offload(ctx context.Context, source logdir.Source, requests *tally) (int64, error) {
	archive, err := s.open(ctx, requests)
	if err != nil {
		return 0, err
	}
	defer archive.Close()
	report, err := archive.Offload(ctx, []logdir.Source{source}, s.Offloading)
	if err != nil {
		return 0, err
	}
	if p := report.Partitions[0]; p.Err == nil && p.End != p.RolledEnd {
		return 0, fmt.Errorf("the offload ended at offset %d of %d: %s", p.End, p.RolledEnd, p.Waiting)
	}
	return report.Bytes, report.Partitions[0].Err
}

// upload sends segments in parallel, and their parts too if there are few segments.
func (s Suite) upload(ctx context.Context, source logdir.Source, segments []logdir.SegmentInfo, how split, requests *tally) (bytes int64, _ error) {
	for _, info := range segments {
		bytes += info.Size
	}
	return bytes, inParallel(ctx, len(segments), how.parallel, func(i int) error {
		segment, err := source.OpenSegment(ctx, segments[i].BaseOffset)
		if err != nil {
			return err
		}
		defer segment.Close()
		body, partSize := io.NewSectionReader(segment, 0, segment.Size()), max(how.size, 16<<20)
		return s.Raw.Put(requests.call(ctx), fmt.Sprintf("raw/%020d.log", segments[i].BaseOffset), body, partSize, max(how.parallel/len(segments), 1))
	})
}
