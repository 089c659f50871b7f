package bench

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http/httptrace"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/tier/bucket"
)

// Store is a prefix used only by the benchmark, through tierlog's driver and raw.
type Store struct {
	Bucket bucket.Bucket
	Raw    Raw
}

// Clear removes everything in the store, including an upload that failed to abort itself.
func (s Store) Clear(ctx context.Context) error {
	if err := s.abortUploads(ctx, ""); err != nil {
		return err
	}
	var deletes errgroup.Group
	deletes.SetLimit(32)
	var listErr error
	for entry, err := range s.Bucket.List(ctx, "", bucket.ListOptions{}) {
		listErr = err
		if err == nil {
			deletes.Go(func() error {
				// MinIO finds an unfinished upload only by its whole key, which its marker gives.
				if name, isMarker := strings.CutSuffix(entry.Key, ".upload"); isMarker {
					if err := s.abortUploads(ctx, name+".log"); err != nil {
						return err
					}
				}
				return s.Bucket.Delete(ctx, entry.Key)
			})
		}
	}
	return errors.Join(listErr, deletes.Wait())
}

func (s Store) abortUploads(ctx context.Context, prefix string) error {
	for upload, err := range s.Bucket.Uploads(ctx, prefix) {
		if errors.Is(err, bucket.ErrDenied) {
			break // a policy may allow all that the bench needs, and not this
		} else if err == nil {
			err = s.Bucket.Abort(ctx, upload)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// check proves with one small object that the store can be written and cleared.
func (s Store) check(ctx context.Context) error {
	if _, err := s.Bucket.Put(ctx, "check", bytes.NewReader(nil), 0, bucket.PutOptions{}); err != nil {
		return err
	}
	if err := s.Clear(ctx); err != nil {
		return fmt.Errorf("the empty object \"check\" was left behind, as removing it needs permission to list and delete: %w", err)
	}
	return nil
}

// tally counts requests.
type tally struct{ atomic.Int64 }

// call counts one request, and another for each further HTTP request that is made
// with the returned context.
func (t *tally) call(ctx context.Context) context.Context {
	t.Add(1)
	var sent atomic.Bool
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{WroteHeaders: func() {
		if sent.Swap(true) {
			t.Add(1)
		}
	}})
}

// counted is a bucket that counts the requests which offloading and reading make.
type counted struct {
	bucket.Bucket
	requests *tally
}

func (c counted) Get(ctx context.Context, key string, opts bucket.GetOptions) (*bucket.Object, error) {
	return c.Bucket.Get(c.requests.call(ctx), key, opts)
}

func (c counted) Put(ctx context.Context, key string, body io.ReaderAt, size int64, opts bucket.PutOptions) (string, error) {
	return c.Bucket.Put(c.requests.call(ctx), key, body, size, opts)
}

func (c counted) Delete(ctx context.Context, key string) error {
	return c.Bucket.Delete(c.requests.call(ctx), key)
}
