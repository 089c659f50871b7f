package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"time"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier"
)

const (
	// pointBytes is the size of the raw GET that a point read is compared with.
	pointBytes = 256 << 10
	// There is one point read in every pointSpacing bytes, in their third quarter,
	// so that it misses the blocks that the other reads have cached.
	pointSpacing  = 1 << 20
	maxPointReads = 1000
)

// withPartition runs do on the partition that Fill archived, with empty caches.
func (s Suite) withPartition(ctx context.Context, requests *tally, do func(*tier.Partition) error) error {
	archive, err := s.open(ctx, requests)
	if err != nil {
		return err
	}
	defer archive.Close()
	partition, err := archive.Partition(ctx, tier.PartitionID{Topic: topic})
	if err != nil {
		return err
	}
	return do(partition)
}

func (s Suite) extents(ctx context.Context) (extents []tier.Extent, bytes int64, err error) {
	err = s.withPartition(ctx, new(tally), func(p *tier.Partition) error {
		for extent, err := range p.Extents(ctx, 0) {
			if err != nil {
				return err
			}
			extents, bytes = append(extents, extent), bytes+extent.Bytes
		}
		return nil
	})
	return extents, bytes, err
}

// Scan compares opening the archive and reading every batch through one cursor
// with ranged GETs of the same objects that discard their bytes.
func (s Suite) Scan(ctx context.Context) (Row, error) {
	return s.compareWithDownload(ctx, "cold scan", s.Scanner())
}

// Verify compares a deep verification of the archive with the same GETs as Scan.
func (s Suite) Verify(ctx context.Context) (Row, error) {
	return s.compareWithDownload(ctx, "verify --deep", Contender{Run: func(ctx context.Context) (Side, error) {
		return s.time(func(requests *tally) (int64, error) { return s.verify(ctx, requests) })
	}})
}

func (s Suite) verify(ctx context.Context, requests *tally) (bytesRead int64, _ error) {
	archive, err := s.open(ctx, requests)
	if err != nil {
		return 0, err
	}
	defer archive.Close()
	report, err := archive.Verify(ctx, tier.VerifyOptions{Deep: true})
	if err != nil {
		return 0, err
	}
	for _, p := range report.Partitions {
		if p.Err != nil || len(p.Problems) > 0 || p.BytesRead != p.Bytes {
			return 0, fmt.Errorf("the archive did not verify: %+v", p)
		}
		bytesRead += p.BytesRead
	}
	return bytesRead, nil
}

func (s Suite) compareWithDownload(ctx context.Context, work string, ours Contender) (Row, error) {
	baselines, err := s.Downloaders(ctx)
	if err != nil {
		return Row{}, err
	}
	return s.Compare(ctx, work, ours, baselines)
}

// Downloaders are the baselines of Scan and Verify.
func (s Suite) Downloaders(ctx context.Context) (baselines []Contender, _ error) {
	extents, size, err := s.extents(ctx)
	if err != nil {
		return nil, err
	}
	for _, how := range []split{{2, 64 << 20}, {4, 32 << 20}, {16, 8 << 20}, {32, 16 << 20}, {64, 8 << 20}, {64, 32 << 20}} {
		baselines = append(baselines, Contender{how.String(), func(ctx context.Context) (Side, error) {
			return s.time(func(requests *tally) (int64, error) { return size, s.download(ctx, extents, how, requests) })
		}})
	}
	return baselines, nil
}

// Scanner is tierlog's side of Scan.
func (s Suite) Scanner() Contender {
	return Contender{Run: func(ctx context.Context) (Side, error) {
		return s.time(func(requests *tally) (size int64, _ error) {
			err := s.withPartition(ctx, requests, func(p *tier.Partition) error {
				info, err := p.Info(ctx)
				size = info.Bytes
				return cmp.Or(err, scan(ctx, p, size))
			})
			return size, err
		})
	}}
}

// Stored returns the size of the batches that Fill archived, and what they take in the store.
func (s Suite) Stored(ctx context.Context) (size, stored int64, _ error) {
	extents, size, err := s.extents(ctx)
	for _, e := range extents {
		stored += e.StoredBytes
	}
	return size, stored, err
}

func scan(ctx context.Context, p *tier.Partition, size int64) error {
	cursor, err := p.Read(ctx, 0)
	if err != nil {
		return err
	}
	defer cursor.Close()
	for size > 0 {
		batch, err := cursor.Next(ctx)
		if err != nil {
			return fmt.Errorf("with %d bytes to go: %w", size, err)
		}
		size -= int64(len(batch))
	}
	return nil
}

// span is a range of an object.
type span struct {
	key            string
	offset, length int64
}

func (s Suite) download(ctx context.Context, extents []tier.Extent, how split, requests *tally) error {
	var spans []span
	for _, e := range extents {
		for offset := int64(0); offset < e.Bytes; offset += how.size {
			spans = append(spans, span{e.Key, offset, min(how.size, e.Bytes-offset)})
		}
	}
	buffers := make(chan []byte, how.parallel)
	for range how.parallel {
		buffers <- make([]byte, pointBytes)
	}
	return inParallel(ctx, len(spans), how.parallel, func(i int) error {
		buffer := <-buffers
		defer func() { buffers <- buffer }()
		return s.get(requests.call(ctx), spans[i], buffer)
	})
}

func (s Suite) get(ctx context.Context, what span, buffer []byte) error {
	body, err := s.Raw.Get(ctx, what.key, what.offset, what.length)
	if err != nil {
		return err
	}
	for left := what.length; left > 0 && err == nil; left -= int64(len(buffer)) {
		_, err = io.ReadFull(body, buffer[:min(left, int64(len(buffer)))])
	}
	return errors.Join(err, body.Close())
}

// PointReads compares reads of single records with raw GETs of 256 KiB. The index
// is cached, but not the data. The rows are the median and the 99th percentile.
func (s Suite) PointReads(ctx context.Context) ([]Row, error) {
	extents, _, err := s.extents(ctx)
	if err != nil {
		return nil, err
	}
	random := rand.New(rand.NewPCG(3, 4))
	var p50, p99 [2][]Side
	for range s.Rounds {
		var requests [2]tally
		var took [2][]time.Duration
		err := s.withPartition(ctx, &requests[0], func(p *tier.Partition) (err error) {
			took, err = s.readPoints(ctx, p, extents, random, &requests)
			return err
		})
		if err != nil {
			return nil, fmt.Errorf("point read: %w", err)
		}
		for i := range took {
			at := func(q float64) Side {
				return Side{Value: quantile(took[i], q, cmp.Compare).Seconds() * 1000, Requests: requests[i].Load()}
			}
			p50[i], p99[i] = append(p50[i], at(0.5)), append(p99[i], at(0.99))
		}
	}
	return []Row{NewRow("cold point read, p50", "ms", p50[0], p50[1]), NewRow("cold point read, p99", "ms", p99[0], p99[1])}, nil
}

// readPoints alternates between tierlog, which is side 0, and raw GETs.
func (s Suite) readPoints(ctx context.Context, p *tier.Partition, extents []tier.Extent, random *rand.Rand, requests *[2]tally) (took [2][]time.Duration, _ error) {
	var offsets []int64
	var spans []span
	for _, e := range extents {
		// This loads the index, and the first block.
		if err := readRecord(ctx, p, e.Base); err != nil {
			return took, err
		}
		points := e.Bytes / pointSpacing
		for i := range points {
			records := (e.End - e.Base) / points
			offsets = append(offsets, e.Base+i*records+records/2+random.Int64N(records/4))
			spans = append(spans, span{e.Key, random.Int64N(e.Bytes/pointBytes) * pointBytes, pointBytes})
		}
	}
	requests[0].Store(0)
	buffer, order := make([]byte, pointBytes), random.Perm(len(offsets))
	for _, i := range order[:min(len(order), maxPointReads)] {
		for side, read := range []func() error{
			func() error { return readRecord(ctx, p, offsets[i]) },
			func() error { return s.get(requests[1].call(ctx), spans[i], buffer) },
		} {
			start := time.Now()
			if err := read(); err != nil {
				return took, err
			}
			took[side] = append(took[side], time.Since(start))
		}
	}
	return took, nil
}

func readRecord(ctx context.Context, p *tier.Partition, offset int64) error {
	for r, err := range record.Records(ctx, p, offset, record.ReadOptions{}) {
		if err != nil || r.Offset == offset {
			return err
		}
		break
	}
	return fmt.Errorf("offset %d was written and cannot be read", offset)
}
