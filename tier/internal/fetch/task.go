package fetch

import "context"

// task is work in the background. It runs on the Fetcher's context and not on a
// caller's, so a caller that gives up waiting loses nothing.
type task[T any] struct {
	cancel context.CancelFunc
	done   chan struct{}
	value  T
	err    error
}

func start[T any](f *Fetcher, run func(context.Context) (T, error)) *task[T] {
	ctx, cancel := context.WithCancel(f.life)
	t := &task[T]{cancel: cancel, done: make(chan struct{})}
	f.starting.Lock()
	defer f.starting.Unlock()
	if f.life.Err() != nil {
		t.err = errClosed
		close(t.done)
		return t
	}
	f.tasks.Go(func() {
		defer close(t.done)
		defer cancel()
		if t.value, t.err = run(ctx); t.err != nil && f.life.Err() != nil {
			t.err = errClosed
		}
	})
	return t
}

func (t *task[T]) finished() bool {
	select {
	case <-t.done:
		return true
	default:
		return false
	}
}

func (t *task[T]) wait(ctx context.Context) (value T, err error) {
	select {
	case <-t.done:
		return t.value, t.err
	case <-ctx.Done():
		return value, ctx.Err()
	}
}

// stop returns once the task has let go of all it used. A nil task has.
func (t *task[T]) stop() {
	if t != nil {
		t.cancel()
		<-t.done
	}
}
