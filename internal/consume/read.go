package consume

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/recordjson"
)

// chunk is consecutive lines of one stream. A gap or an error, if there is one, follows them.
type chunk struct {
	stream *stream
	text   []byte
	lines  []line
	gap    *record.GapError
	err    error
}

// line ends at a position of its chunk's text.
type line struct {
	end       int
	timestamp int64
}

func (k *chunk) size() int { return len(k.text) + 16*len(k.lines) }

// A chunk that is not full is handed over after this long, so that a slow search shows its matches.
// That waits for an empty queue, which small chunks would otherwise fill.
const chunkDelay = 200 * time.Millisecond

// reading turns a stream's sections into chunks.
type reading struct {
	*Consumer
	stream    *stream
	chunkSize int
	// emit takes a chunk. If it returns false, run stops there, and can be called again.
	emit func(*chunk) bool
	// queue is where the chunks go in the end.
	queue chan<- *chunk

	chunk *chunk
	began time.Time
	// stopped says that emit has returned false, and matched counts the stream's lines.
	stopped bool
	matched int64
}

// errPaused ends a section whose reading emit has stopped.
var errPaused = errors.New("paused")

// run reads until the stream has ended, or has failed, and then returns true.
func (r *reading) run(ctx context.Context) (ended bool) {
	r.stopped, r.began = false, time.Now()
	s := r.stream
	for len(s.sections) > 0 && (r.Count == 0 || r.matched < r.Count) {
		switch err := r.readSection(ctx, &s.sections[0]); {
		case errors.Is(err, errPaused):
			return false
		case err != nil:
			r.current().err = fmt.Errorf("%s: %w", s.ID, err)
			s.sections = nil
		default:
			s.sections = s.sections[1:]
		}
	}
	r.flush()
	return true
}

func (r *reading) current() *chunk {
	if r.chunk == nil {
		r.chunk = r.chunks.Get().(*chunk)
		*r.chunk = chunk{stream: r.stream, text: r.chunk.text[:0], lines: r.chunk.lines[:0]}
	}
	return r.chunk
}

func (r *reading) flush() {
	if full := r.chunk; full != nil {
		r.chunk = nil
		r.stopped = !r.emit(full) || r.stopped
	}
	r.began = time.Now()
}

// readSection keeps part.from at the next offset to read.
func (r *reading) readSection(ctx context.Context, part *section) error {
	opts := record.ReadOptions{Isolation: r.Isolation, Follow: part.to == math.MaxInt64, Idle: r.flush}
	for rec, err := range record.Records(ctx, sectionReader{r.stream.Reader, *part, r}, part.from, opts) {
		gap, isGap := errors.AsType[*record.GapError](err)
		switch {
		case isGap:
			part.from, r.current().gap = gap.To, &record.GapError{From: gap.From, To: min(gap.To, part.to)}
			r.flush()
		case err != nil:
			return err
		default:
			part.from = rec.Offset + 1
			r.add(&rec)
		}
		if r.Count > 0 && r.matched == r.Count || part.from >= part.to {
			return nil
		}
		if r.stopped {
			return errPaused
		}
	}
	return nil
}

func (r *reading) add(rec *record.Record) {
	if !r.matcher.matches(rec) {
		return
	}
	k, id := r.current(), r.stream.ID
	switch r.Format {
	case JSON:
		k.text = recordjson.Append(k.text, id.Topic, id.Partition, *rec)
	case JSONLines:
		k.text = recordjson.AppendText(k.text, id.Topic, id.Partition, *rec)
	default:
		k.text = append(append(k.text, rec.Value...), '\n')
	}
	k.lines = append(k.lines, line{len(k.text), rec.Timestamp})
	r.matched++
	if k.size() >= r.chunkSize {
		r.flush()
	}
}

// sectionReader is a stream's reader that ends with a section, and leaves out the batches that cannot match.
type sectionReader struct {
	record.Reader
	section section
	reading *reading
}

func (r sectionReader) Offsets(ctx context.Context) (record.Offsets, error) {
	o, err := r.Reader.Offsets(ctx)
	o.LastStable, o.HighWatermark = min(o.LastStable, r.section.to), min(o.HighWatermark, r.section.to)
	return o, err
}

func (r sectionReader) Read(ctx context.Context, offset int64) (cursor record.Cursor, err error) {
	if r.section.archived != nil {
		cursor, err = r.section.archived.ReadRange(ctx, offset, r.section.to)
	} else {
		cursor, err = r.Reader.Read(ctx, offset)
	}
	return sectionCursor{cursor, r}, err
}

type sectionCursor struct {
	record.Cursor
	sectionReader
}

// Next skips no batch that ends a section, or while following, since the consumer goes by its offsets.
func (c sectionCursor) Next(ctx context.Context) (record.Batch, error) {
	for r := c.reading; ; {
		batch, err := c.Cursor.Next(ctx)
		if err != nil {
			return nil, err
		}
		r.count(batch)
		if r.chunk != nil && len(r.queue) == 0 && time.Since(r.began) > chunkDelay {
			r.flush()
		}
		if batch.NextOffset() >= c.section.to || c.section.to == math.MaxInt64 || r.matcher.mayMatch(batch) {
			return batch, nil
		}
		if err := ctx.Err(); err != nil {
			return nil, err
		}
	}
}

// count adds a batch to the totals, unless it was read before a pause.
func (r *reading) count(batch record.Batch) {
	if batch.NextOffset() <= r.stream.countedTo {
		return
	}
	r.stream.countedTo = batch.NextOffset()
	r.bytesRead.Add(int64(len(batch)))
	if !batch.Control() {
		r.recordsRead.Add(int64(batch.Count()))
	}
}
