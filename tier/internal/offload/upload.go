package offload

import (
	"context"
	"fmt"
	"io"
	"sync"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/tier/internal/archive"
	"github.com/tierlog/tierlog/tier/internal/extent"
	"github.com/tierlog/tierlog/tier/internal/manifest"
	"github.com/tierlog/tierlog/tier/internal/pagecache"
)

// One commit carries extents until it has this many, or this many bytes.
const (
	commitExtents = 64
	commitBytes   = 64 << 20
)

// A large extent goes in parallel parts, and so counts as several uploads. More
// of them at once would only delay the first commit.
const (
	largeExtent = 16 << 20
	largeSlots  = 4
)

// staged is an extent that has been checked, but not yet committed.
type staged struct {
	extent manifest.Extent
	// before and after are the transactions that are open at its ends.
	before, after []manifest.OpenTxn
	segment       logdir.Segment
	batches       io.ReaderAt
	// endPosition is where its batches end in the segment.
	endPosition int64
	// rest is set if the extent is full, and its piece has more.
	rest *piece
	// last is the fingerprint of its last offset.
	last     fingerprint
	uploaded chan error
}

// upload copies a range of offsets from a replica to the archive.
type upload struct {
	pass      *pass
	replica   *replica
	writer    *manifestWriter
	bytesLeft *bytesLeft
	// mayStartSegment is asked before each segment. If it says no, the upload ends early.
	mayStartSegment func() bool
	// maySkim allows a skimmer, which relies on every byte being uploaded.
	maySkim bool

	// run sets these.
	packing    extent.Packing
	eraseNotes archive.EraseNotes
}

// prepare decides how to store the records from that offset on.
func (u *upload) prepare(ctx context.Context, from int64) (err error) {
	u.packing = u.pass.store.Packing()
	if m := u.writer.head.Doc; u.packing.Key == nil && m.Summary().Encrypted > 0 {
		u.pass.recheckNow.Store(true) // encryption was turned on after this process had read tierlog.json
		return fmt.Errorf("%w, so no record can be written to it without a keyring", archive.ErrNeedsKeyring)
	}
	u.eraseNotes, err = u.writer.eraseNotes(ctx, from)
	return err
}

// run archives [from, to). Segments are checked in order, since each
// inherits the open transactions of the previous one; they are uploaded in parallel,
// and committed in order. What precedes an error is still committed.
func (u upload) run(ctx context.Context, from, to int64) error {
	if err := u.prepare(ctx, from); err != nil {
		return err
	}
	staging, stop := context.WithCancel(ctx)
	defer stop()
	queue := make(chan *staged, commitExtents)
	began, open := u.writer.head.Doc, u.writer.head.Doc.OpenAt(from)
	list := pieces(u.replica.state, from, to)
	if c := manifest.Compare(u.writer.head.Doc.Epochs, EpochsOf(u.replica.state)); c.Behind && len(list) > 0 {
		list[len(list)-1].endsAtFork = to == c.Fork
	}
	var wg sync.WaitGroup
	var stageErr error
	wg.Go(func() {
		defer close(queue)
		stageErr = u.stageAll(staging, list, open, func(s *staged, x *extent.Index) {
			u.startUpload(staging, &wg, s, x, began.Fence)
			queue <- s
		})
	})

	var ready, dropped []*staged
	var bytes int64
	var err error
	renewals := u.writer.renewals()
	flush := func() {
		if len(ready) > 0 {
			if commitErr := u.writer.commitExtents(ctx, ready, began, to); commitErr != nil {
				err = commitErr
			}
		}
		closeAll(ready)
		ready, bytes = nil, 0
	}
	for {
		s, ok := await(ctx, u.writer, renewals, queue)
		if !ok {
			break
		}
		if err == nil {
			err, _ = await(ctx, u.writer, renewals, s.uploaded)
		}
		if err != nil {
			stop()
			dropped = append(dropped, s)
			continue
		}
		ready, bytes = append(ready, s), bytes+s.extent.Size
		if len(ready) == commitExtents || bytes >= commitBytes {
			flush()
		}
	}
	flush()
	wg.Wait()
	closeAll(dropped)
	if err != nil {
		return err
	}
	return stageErr
}

func closeAll(list []*staged) {
	for _, s := range list {
		_ = s.segment.Close()
	}
}

// stageAll checks one piece after another, and hands each extent to emit, which
// then owns its segment.
func (u upload) stageAll(ctx context.Context, list []piece, open []manifest.OpenTxn, emit func(*staged, *extent.Index)) error {
	for len(list) > 0 {
		if !u.mayStartSegment() {
			return nil
		}
		segment, p, err := u.replica.openPiece(ctx, list[0])
		if err != nil {
			return err
		}
		if list[0].from = p.to; p.to == list[0].to {
			list = list[1:]
		}
		var whole bool
		open, whole, err = u.stage(ctx, segment, p, open, emit)
		if err != nil || !whole {
			return err
		}
	}
	return nil
}

// stage makes extents of one piece. It returns the transactions that are open after them, and whether they reach its end.
func (u upload) stage(ctx context.Context, segment logdir.Segment, p piece, open []manifest.OpenTxn, emit func(*staged, *extent.Index)) (_ []manifest.OpenTxn, whole bool, _ error) {
	shared := &sharedSegment{Segment: segment}
	if u.replica.remote == nil {
		shared.uncached = pagecache.Find(segment.Path(), p.start(segment))
	}
	own := shared.use()
	defer own.Close()
	// From a disk, one sequential read is quicker than a small one for each header.
	skim := u.maySkim && shared.uncached.Fill(ctx, segment)
	for {
		s, x, err := u.scan(ctx, segment, p, open, skim)
		if isDamageOrHole(err) {
			// Offsets that only seem to be missing must not be committed as absent.
			err = u.replica.confirm(ctx, p, err)
			if !isDamageOrHole(err) {
				s = nil
			}
		}
		if s == nil {
			return nil, false, err
		}
		end, rest := s.extent.End, s.rest
		open, s.segment = s.after, shared.use()
		emit(s, x)
		if err != nil || rest == nil {
			return open, end >= p.to, err
		}
		p = *rest
	}
}

// startUpload waits for a free slot, and reports the outcome on s.uploaded.
func (u upload) startUpload(ctx context.Context, wg *sync.WaitGroup, s *staged, x *extent.Index, fence int64) {
	s.uploaded = make(chan error, 1)
	s.extent.ArchivedAt = u.pass.Clock().UnixMilli()
	if x == nil {
		s.uploaded <- nil
		return
	}
	s.extent.Object = manifest.ObjectName(s.extent.Base, fence, archive.Unique())
	slots := int64(1)
	if x.Size() > largeExtent {
		slots = min(largeSlots, int64(u.pass.opts.Parallel))
	}
	if u.pass.uploadSlots.Acquire(ctx, slots) != nil {
		s.uploaded <- context.Cause(ctx)
		return
	}
	wg.Go(func() {
		defer u.pass.uploadSlots.Release(slots)
		body := u.pass.progress.meter(u.bytesLeft, io.NewSectionReader(s.batches, 0, x.Size()))
		err := u.writer.destination.Upload(ctx, &s.extent, body, x, u.packing)
		if err == nil {
			body.count(0, x.Size()) // a dry run has read none of it
		}
		if u.replica.remote != nil {
			_ = s.segment.Close() // The next download may be waiting for its memory, and the commit for that download.
		}
		s.uploaded <- u.pass.health.observe(err)
	})
}
