package fetch

import "context"

// task is background work. It uses the Fetcher's context and not a caller's, so it continues when
// a caller stops waiting.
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
		t.value, t.err = run(ctx)
		if t.err != nil && f.life.Err() != nil {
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

// stop cancels the task and waits for it to end. The task may be nil.
func (t *task[T]) stop() {
	if t != nil {
		t.cancel()
		<-t.done
	}
}
