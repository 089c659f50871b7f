package extent

import "context"

// readAhead reads an object from front to back, with up to o.Parallel GETs under way or waiting for their turn.
type readAhead struct {
	o Object
	x *Index
	// queue has the reads in order. Once one has been returned it is the first, until the next call.
	queue []*scanRead
	spare [][]byte
}

// scanRead is one GET. Its results may be used once done is closed.
type scanRead struct {
	first  int
	buffer []byte
	cancel context.CancelFunc
	done   chan struct{}
	blocks [][]byte
	err    error
}

// next returns blocks that begin with the given one. They are valid until the next call.
func (r *readAhead) next(ctx context.Context, first int) ([][]byte, error) {
	if len(r.queue) > 1 && r.queue[1].first == first {
		r.drop(1)
	} else { // the last read may have ended early, at a damaged block
		r.close()
	}
	for len(r.queue) < max(r.o.Parallel, 1) && first+len(r.queue)*scanBlocks < r.o.Blocks() {
		r.start(ctx, first+len(r.queue)*scanBlocks)
	}
	read := r.queue[0]
	<-read.done
	return read.blocks, read.err
}

func (r *readAhead) start(ctx context.Context, first int) {
	read := &scanRead{first: first, done: make(chan struct{})}
	if last := len(r.spare) - 1; last >= 0 {
		read.buffer, r.spare = r.spare[last], r.spare[:last]
	} else {
		read.buffer = r.o.scanBuffer()
	}
	ctx, read.cancel = context.WithCancel(ctx)
	r.queue = append(r.queue, read)
	go func() {
		defer close(read.done)
		read.blocks, read.err = r.o.readInto(ctx, r.x, first, read.buffer)
	}()
}

// drop ends the first n reads, and keeps their buffers.
func (r *readAhead) drop(n int) {
	for _, read := range r.queue[:n] {
		read.cancel()
	}
	for _, read := range r.queue[:n] {
		<-read.done
		r.spare = append(r.spare, read.buffer)
	}
	r.queue = r.queue[n:]
}

// close returns once no read is under way.
func (r *readAhead) close() { r.drop(len(r.queue)) }
