package tier_test

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/tierlog/tierlog/engine"
	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier"
	"github.com/tierlog/tierlog/tier/bucket/buckettest"
)

// writeSegment writes a log directory with one rolled segment, of a one-record batch for each size.
// It returns the position of each batch, and then the segment's size.
func writeSegment(t *testing.T, sizes []int) (dir, path string, positions []int64) {
	dir = t.TempDir()
	log, err := engine.Open(t.Context(), dir, "t", 0, engine.Options{Sync: engine.SyncNever})
	must(t, err)
	for _, size := range sizes {
		positions = append(positions, log.Size())
		_, err := log.Append(t.Context(), record.Record{Timestamp: 1000, Value: bytes.Repeat([]byte{byte(size)}, size)})
		must(t, err)
	}
	positions = append(positions, log.Size())
	must(t, errors.Join(log.Roll(t.Context()), log.Close()))
	return dir, filepath.Join(dir, "t-0", "00000000000000000000.log"), positions
}

// meteredSource counts the bytes that are read from its segments.
type meteredSource struct {
	logdir.Source
	read *atomic.Int64
}

func (s meteredSource) OpenSegment(ctx context.Context, base int64) (logdir.Segment, error) {
	segment, err := s.Source.OpenSegment(ctx, base)
	return meteredSegment{segment, s.read}, err
}

type meteredSegment struct {
	logdir.Segment
	read *atomic.Int64
}

func (s meteredSegment) ReadAt(p []byte, position int64) (int, error) {
	n, err := s.Segment.ReadAt(p, position)
	s.read.Add(int64(n))
	return n, err
}

func TestASegmentInThePageCacheIsReadOnce(t *testing.T) {
	dir, path, _ := writeSegment(t, slices.Repeat([]int{16_000}, 300))
	segment, err := os.ReadFile(path)
	must(t, err)
	b, source := buckettest.NewMemory(), meteredSource{sourcesOf(t, dir)[0], new(atomic.Int64)}
	offload(t, b, source)
	// A batch that lies in two blocks is read twice.
	if times := float64(source.read.Load()) / float64(len(segment)); times > 1.1 && runtime.GOOS == "linux" {
		t.Errorf("the segment was read %.2f times", times)
	}
	if !bytes.Equal(readObject(t, b, extentsOf(t, b)[0].Key), segment) {
		t.Error("the archive has other bytes than the segment")
	}
	wantSound(t, b, tier.Options{})
}

func TestADamagedOffsetInTheActiveSegmentDoesNotHideTheRest(t *testing.T) {
	for _, jump := range []int64{1, 9, 10, 1 << 32} {
		for _, source := range []*replica{newReplica().write(0, 5).write(0, 5), newReplica().write(0, 5).write(0, 5).write(0, 5)} {
			source.segments[0][1].SetBaseOffset(5 + jump)
			b := buckettest.NewMemory()
			_, err := attempt(t, b, tier.OffloadOptions{Active: true}, source)
			if damage, found := errors.AsType[*record.CorruptError](err); !found || damage.Position != int64(len(source.segments[0][0])) {
				t.Errorf("a jump of %d in the second of %d batches gives %v", jump, len(source.segments[0]), err)
			}
			wantRuns(t, b, "0-4@0")
		}
	}
}

func TestDamageToASkimmedBatchIsFoundAndAllBeforeItIsArchived(t *testing.T) {
	const posEpoch, posCRC = 12, 17
	random := rand.New(rand.NewPCG(1, 1))
	sizes := make([]int, 40)
	for i := range sizes {
		sizes[i] = 1 << (8 + random.IntN(9))
	}
	dir, path, positions := writeSegment(t, sizes)
	sound, err := os.ReadFile(path)
	must(t, err)
	eachPacking(t, func(t *testing.T, opts tier.Options) {
		// The length, each byte of a header from its CRC on, and some of the records.
		for place := 8; place < record.HeaderSize+10; place++ {
			if place == posEpoch {
				place = posCRC
			}
			batch := 1 + random.IntN(len(sizes)-1)
			at := positions[batch] + int64(place)
			if place >= record.HeaderSize {
				at += random.Int64N(positions[batch+1] - at)
			}
			damaged := bytes.Clone(sound)
			damaged[at] ^= 1 << random.IntN(8)
			must(t, os.WriteFile(path, damaged, 0o600))
			b := buckettest.NewMemory()
			err := tryOffloadWith(t, b, opts, sourcesOf(t, dir)[0])
			damage, found := errors.AsType[*record.CorruptError](err)
			if end := infoOf(t, b).End; !found || damage.Position != positions[batch] || end != int64(batch) {
				t.Fatalf("byte %d of batch %d: the archive ends at %d, with %v", at-positions[batch], batch, end, err)
			}
			if _, err := attempt(t, buckettest.NewMemory(), tier.OffloadOptions{DryRun: true}, sourcesOf(t, dir)[0]); !errors.Is(err, record.ErrCorrupt) {
				t.Fatalf("byte %d of batch %d: a dry run gives %v", at-positions[batch], batch, err)
			}
		}
	})
}
