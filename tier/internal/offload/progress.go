package offload

import (
	"io"
	"sync"
	"sync/atomic"

	"github.com/tierlog/tierlog/tier/bucket"
)

// progress sums up the bytes of all jobs.
type progress struct {
	report      func(done, total int64)
	mu          sync.Mutex
	done, total int64
}

// bytesLeft is the bytes that one job still has to upload.
type bytesLeft int64

// setRemaining sets the bytes that a job has yet to upload.
func (p *progress) setRemaining(s *bytesLeft, bytes int64) {
	p.update(func() {
		p.total += bytes - int64(*s)
		*s = bytesLeft(bytes)
	})
}

func (p *progress) add(s *bytesLeft, bytes int64) {
	p.update(func() {
		planned := min(bytes, int64(*s))
		*s -= bytesLeft(planned)
		p.total += bytes - planned
		p.done += bytes
	})
}

func (p *progress) update(change func()) {
	if p.report == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	done, total := p.done, p.total
	change()
	if done != p.done || total != p.total {
		p.report(p.done, p.total)
	}
}

// meter counts each part of body once, however often a driver reads it.
func (p *progress) meter(s *bytesLeft, body *io.SectionReader) *meter {
	return &meter{progress: p, bytesLeft: s, body: body, seen: make([]atomic.Bool, body.Size()/bucket.ReadUnit+1)}
}

type meter struct {
	progress  *progress
	bytesLeft *bytesLeft
	body      *io.SectionReader
	seen      []atomic.Bool
}

func (m *meter) ReadAt(p []byte, position int64) (int, error) {
	n, err := m.body.ReadAt(p, position)
	m.count(position, position+int64(n))
	return n, err
}

func (m *meter) count(position, end int64) {
	for ; position < end; position += bucket.ReadUnit {
		if !m.seen[position/bucket.ReadUnit].Swap(true) {
			m.progress.add(m.bytesLeft, min(bucket.ReadUnit, end-position))
		}
	}
}
