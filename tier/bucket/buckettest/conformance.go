package buckettest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/tier/bucket"
	"github.com/tierlog/tierlog/tier/internal/bucketio"
	"github.com/tierlog/tierlog/tier/internal/probe"
)

// largeSize is three parts, the last one short, at S3's minimum part size.
const largeSize = 10<<20 + bucket.ReadUnit + 17

// Run checks a driver against the promises of bucket.Bucket. Each subtest calls
// newBucket for an empty bucket. A driver that uploads in parts should be given
// a part size of 5 MiB.
func Run(t *testing.T, newBucket func(*testing.T) bucket.Bucket) {
	for _, test := range []struct {
		name string
		run  func(suite)
	}{
		{"an empty bucket has nothing and says so", suite.empty},
		{"objects of any size come back whole", suite.sizes},
		{"a range is exact or refused", suite.ranges},
		{"an unchanged object is not sent again", suite.conditionalGet},
		{"a write whose condition fails changes nothing", suite.conditionalPut},
		{"racing swaps lose no update", suite.racingSwaps},
		{"the probe passes and leaves nothing", suite.probe},
		{"an open object outlives its replacement", suite.openObject},
		{"a failing body stores nothing", suite.failingBody},
		{"a cancelled put stores nothing", suite.cancelledPut},
		{"an aborted upload stores nothing", suite.abort},
		{"a cancelled call is an error", suite.cancelledCalls},
		{"listings follow prefixes and deletions", suite.listings},
		{"a listing goes past a thousand keys", suite.longListing},
		{"odd characters in keys stay text", suite.oddKeys},
		{"keys that could name another place are refused", suite.badKeys},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(suite{t, t.Context(), newBucket(t)}) })
	}
}

type suite struct {
	*testing.T
	ctx context.Context
	b   bucket.Bucket
}

func (s suite) empty() {
	s.wantMissing("a/b")
	s.wantKeys("", false)
	s.wantKeys("a/", true)
	s.noUploads("")
	s.wantErr(s.b.Delete(s.ctx, "a/b"), nil)
}

func (s suite) sizes() {
	for _, size := range []int{0, 1, bucket.ReadUnit - 1, bucket.ReadUnit, bucket.ReadUnit + 1, largeSize} {
		data := randomBytes(size)
		etag, err := s.b.Put(s.ctx, "a/b", readerFunc(func(p []byte, offset int64) (int, error) {
			end := offset + int64(len(p))
			if offset%bucket.ReadUnit != 0 || (end%bucket.ReadUnit != 0 && end != int64(size)) || end > int64(size) {
				s.Errorf("read of bytes %d to %d of %d is not aligned", offset, end, size)
			}
			if end == int64(size) {
				return copy(p, data[offset:]), io.EOF
			}
			return copy(p, data[offset:]), nil
		}), int64(size), bucket.PutOptions{Bulk: true})
		s.wantErr(err, nil)
		s.wantObject("a/b", bucket.GetOptions{}, data, etag)
		s.noUploads("a/b")
	}
}

func (s suite) ranges() {
	for _, size := range []int64{1000, 3 * bucket.ReadUnit} {
		data := randomBytes(int(size))
		etag := s.put("a", data, bucket.PutOptions{})
		for _, r := range [][2]int64{{0, 1}, {0, size}, {1, size - 1}, {size - 1, 1}, {size / 3, size / 2}} {
			s.wantObject("a", bucket.GetOptions{Offset: r[0], Length: r[1]}, data[r[0]:][:r[1]], etag)
		}
		s.wantObject("a", bucket.GetOptions{Offset: 7}, data[7:], etag)
		for _, r := range [][2]int64{{0, size + 1}, {size - 1, 2}, {size, 1}, {size, 0}, {size + 1, 0}, {-1, 1}, {0, -1}, {2, math.MaxInt64}} {
			_, err := s.b.Get(s.ctx, "a", bucket.GetOptions{Offset: r[0], Length: r[1]})
			s.wantErr(err, bucket.ErrRange)
		}
	}
	s.put("empty", nil, bucket.PutOptions{})
	_, err := s.b.Get(s.ctx, "empty", bucket.GetOptions{Length: 1})
	s.wantErr(err, bucket.ErrRange)
}

func (s suite) conditionalGet() {
	first := s.put("a", []byte("one"), bucket.PutOptions{})
	_, err := s.b.Get(s.ctx, "a", bucket.GetOptions{IfNoneMatch: first})
	s.wantErr(err, bucket.ErrNotModified)
	second := s.put("a", []byte("two"), bucket.PutOptions{})
	s.wantObject("a", bucket.GetOptions{IfNoneMatch: first}, []byte("two"), second)
}

func (s suite) conditionalPut() {
	unquoted := s.runProbe().UnquotedETag
	for _, size := range []int{10, 5<<20 + 1} {
		key, data := strconv.Itoa(size), randomBytes(size+2)
		one, two, three := data[:size], data[1:][:size], data[2:]
		first := s.put(key, one, bucket.PutOptions{IfAbsent: true})
		_, err := bucketio.PutBytes(s.ctx, s.b, key, two, bucket.PutOptions{IfAbsent: true})
		s.wantErr(err, bucket.ErrConflict)
		second := s.put(key, two, bucket.PutOptions{IfMatch: first, UnquotedETag: unquoted})
		_, err = bucketio.PutBytes(s.ctx, s.b, key, three, bucket.PutOptions{IfMatch: first, UnquotedETag: unquoted})
		s.wantErr(err, bucket.ErrConflict)
		s.wantObject(key, bucket.GetOptions{}, two, second)
	}
}

func (s suite) racingSwaps() {
	const writers, each = 6, 5
	unquoted := s.runProbe().UnquotedETag
	var group errgroup.Group
	for range writers {
		group.Go(func() error { return increment(s.ctx, s.b, "a/counter", each, unquoted) })
	}
	s.wantErr(group.Wait(), nil)
	data, _, err := bucketio.ReadAll(s.ctx, s.b, "a/counter", bucket.GetOptions{}, 100)
	s.wantErr(err, nil)
	if string(data) != strconv.Itoa(writers*each) {
		s.Errorf("counter is %s after %d increments", data, writers*each)
	}
}

func (s suite) probe() {
	s.runProbe()
	s.wantKeys("", true)
}

func (s suite) runProbe() probe.Result {
	s.Helper()
	found, err := probe.Run(s.ctx, s.b)
	s.wantErr(err, nil)
	return found
}

func (s suite) openObject() {
	data := randomBytes(1000)
	s.put("a", data, bucket.PutOptions{})
	obj, err := s.b.Get(s.ctx, "a", bucket.GetOptions{})
	s.wantErr(err, nil)
	defer obj.Body.Close()
	s.put("a", []byte("new"), bucket.PutOptions{})
	got, err := io.ReadAll(obj.Body)
	s.wantErr(err, nil)
	if !bytes.Equal(got, data) {
		s.Error("the open object changed")
	}
}

func (s suite) failingBody() {
	broken := errors.New("broken disk")
	etag := s.put("a", []byte("old"), bucket.PutOptions{})
	for _, size := range []int64{100, largeSize} {
		_, err := s.b.Put(s.ctx, "a", readerFunc(func(p []byte, offset int64) (int, error) {
			if offset+int64(len(p)) == size {
				return len(p), broken
			}
			return len(p), nil
		}), size, bucket.PutOptions{})
		s.wantErr(err, broken)
		_, err = s.b.Put(s.ctx, "a", bytes.NewReader(make([]byte, size-1)), size, bucket.PutOptions{})
		s.wantErr(err, io.ErrUnexpectedEOF)
		s.wantObject("a", bucket.GetOptions{}, []byte("old"), etag)
		s.noUploads("a")
	}
}

func (s suite) cancelledPut() {
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	_, err := s.b.Put(ctx, "a", readerFunc(func(p []byte, offset int64) (int, error) {
		if offset > 0 {
			cancel()
		}
		return len(p), nil
	}), largeSize, bucket.PutOptions{})
	s.wantErr(err, context.Canceled)
	s.wantMissing("a")
	s.noUploads("a")
}

func (s suite) abort() {
	var uploads []bucket.Upload
	abortAll := sync.OnceFunc(func() {
		var err error
		if entries, err := collect(s.b.List(s.ctx, "", bucket.ListOptions{Shallow: true})); err != nil || len(entries) > 0 {
			s.Errorf("listing during a put = %v, %v; want nothing", entries, err)
		}
		uploads, err = collect(s.b.Uploads(s.ctx, "a/b c"))
		if err != nil {
			s.Error(err)
		}
		for _, upload := range slices.Concat(uploads, uploads) {
			if err := s.b.Abort(s.ctx, upload); err != nil || upload.Key != "a/b c" || time.Since(upload.Started).Abs() > time.Hour {
				s.Errorf("abort %+v: %v", upload, err)
			}
		}
	})
	_, err := s.b.Put(s.ctx, "a/b c", readerFunc(func(p []byte, _ int64) (int, error) {
		abortAll()
		return len(p), nil
	}), largeSize, bucket.PutOptions{})
	if len(uploads) == 0 {
		// A driver need not have unfinished uploads at all.
		s.wantErr(err, nil)
		return
	}
	if err == nil || errors.Is(err, bucket.ErrNotFound) {
		s.Errorf("put after its abort: %v", err)
	}
	s.wantMissing("a/b c")
	s.noUploads("a/b c")
}

func (s suite) cancelledCalls() {
	etag := s.put("a", []byte("kept"), bucket.PutOptions{})
	ctx, cancel := context.WithCancel(s.ctx)
	cancel()
	_, err := s.b.Get(ctx, "a", bucket.GetOptions{})
	s.wantErr(err, context.Canceled)
	_, err = bucketio.PutBytes(ctx, s.b, "a", nil, bucket.PutOptions{})
	s.wantErr(err, context.Canceled)
	_, err = collect(s.b.List(ctx, "", bucket.ListOptions{}))
	s.wantErr(err, context.Canceled)
	_, err = collect(s.b.Uploads(ctx, ""))
	s.wantErr(err, context.Canceled)
	s.wantErr(s.b.Delete(ctx, "a"), context.Canceled)
	s.wantObject("a", bucket.GetOptions{}, []byte("kept"), etag)
}

func (s suite) listings() {
	all := []string{"a/b/c", "a/b/d", "a/bb", "a/e/f/g", "ab/c", "z"}
	for _, key := range all {
		s.put(key, []byte(key), bucket.PutOptions{})
	}
	s.wantKeys("", false, all...)
	s.wantKeys("", true, "a/", "ab/", "z")
	s.wantKeys("a", true, "a/", "ab/")
	s.wantKeys("a/", true, "a/b/", "a/bb", "a/e/")
	s.wantKeys("a/b", false, "a/b/c", "a/b/d", "a/bb")
	s.wantKeys("z", false, "z")
	s.wantKeys("z/", false)
	s.wantMissing("a/b")
	for entry, err := range s.b.List(s.ctx, "a/", bucket.ListOptions{}) {
		s.wantErr(err, nil)
		if entry.Size != int64(len(entry.Key)) || time.Since(entry.ModTime).Abs() > time.Hour {
			s.Errorf("entry %+v has the wrong size or time", entry)
		}
		break
	}
	for _, key := range []string{"a/e/f/g", "a/e/f/g", "a/b/c", "ab"} {
		s.wantErr(s.b.Delete(s.ctx, key), nil)
	}
	s.wantMissing("a/b/c")
	s.wantKeys("a/", true, "a/b/", "a/bb")
	s.wantKeys("", false, "a/b/d", "a/bb", "ab/c", "z")
}

func (s suite) longListing() {
	keys := make([]string, 1005)
	var group errgroup.Group
	group.SetLimit(16)
	for i := range keys {
		keys[i] = fmt.Sprintf("%04d", i)
		group.Go(func() error {
			_, err := bucketio.PutBytes(s.ctx, s.b, keys[i], nil, bucket.PutOptions{})
			return err
		})
	}
	s.wantErr(group.Wait(), nil)
	s.wantKeys("", false, keys...)
}

func (s suite) oddKeys() {
	for _, name := range []string{"a b", "a+b", "a%20b", "100%", "a?b=c&d", "a#b", "<a>&\"'", "żółć-日本", "*[a]{b}~", ".hidden", "a..b", "-a:b;c,d@$"} {
		key := name + "/" + name
		s.wantObject(key, bucket.GetOptions{}, []byte(name), s.put(key, []byte(name), bucket.PutOptions{IfAbsent: true}))
		s.wantKeys(name+"/", false, key)
		s.wantKeys(name, true, name+"/")
		s.wantErr(s.b.Delete(s.ctx, key), nil)
	}
	s.wantKeys("", false)
}

func (s suite) badKeys() {
	for _, key := range []string{"", ".", "..", "../a", "a/../b", "a/./b", "/a", "a/", "a//b", "a\x00b", "a\nb", "\xff"} {
		_, putErr := bucketio.PutBytes(s.ctx, s.b, key, nil, bucket.PutOptions{})
		_, getErr := s.b.Get(s.ctx, key, bucket.GetOptions{})
		for _, err := range []error{putErr, getErr, s.b.Delete(s.ctx, key), s.b.Abort(s.ctx, bucket.Upload{Key: key, ID: "x"})} {
			if err == nil || errors.Is(err, bucket.ErrNotFound) {
				s.Errorf("key %q: got %v, want a refusal", key, err)
			}
		}
	}
	if _, err := collect(s.b.List(s.ctx, "../", bucket.ListOptions{})); err == nil {
		s.Error("listed the parent of the bucket")
	}
	s.wantKeys("", false)
}

func (s suite) wantErr(err, want error) {
	s.Helper()
	if !errors.Is(err, want) {
		s.Fatalf("got error %v, want %v", err, want)
	}
}

func (s suite) put(key string, data []byte, opts bucket.PutOptions) string {
	s.Helper()
	etag, err := bucketio.PutBytes(s.ctx, s.b, key, data, opts)
	s.wantErr(err, nil)
	return etag
}

func (s suite) wantObject(key string, opts bucket.GetOptions, want []byte, etag string) {
	s.Helper()
	obj, err := s.b.Get(s.ctx, key, opts)
	s.wantErr(err, nil)
	defer obj.Body.Close()
	got, err := io.ReadAll(obj.Body)
	s.wantErr(err, nil)
	if !bytes.Equal(got, want) || obj.Length != int64(len(want)) || obj.ETag != etag || etag == "" {
		s.Errorf("%s %+v: got %d bytes of a stated %d, ETag %q; want the %d put, ETag %q", key, opts, len(got), obj.Length, obj.ETag, len(want), etag)
	}
}

func (s suite) wantMissing(key string) {
	s.Helper()
	_, err := s.b.Get(s.ctx, key, bucket.GetOptions{})
	s.wantErr(err, bucket.ErrNotFound)
}

func (s suite) wantKeys(prefix string, shallow bool, want ...string) {
	s.Helper()
	var got []string
	for entry, err := range s.b.List(s.ctx, prefix, bucket.ListOptions{Shallow: shallow}) {
		s.wantErr(err, nil)
		got = append(got, entry.Key)
	}
	slices.Sort(got)
	if !slices.Equal(got, want) {
		s.Errorf("list %q (shallow: %t) = %q, want %q", prefix, shallow, got, want)
	}
}

func (s suite) noUploads(prefix string) {
	s.Helper()
	uploads, err := collect(s.b.Uploads(s.ctx, prefix))
	s.wantErr(err, nil)
	if len(uploads) > 0 {
		s.Errorf("unfinished uploads remain: %v", uploads)
	}
}

type readerFunc func(p []byte, offset int64) (int, error)

func (f readerFunc) ReadAt(p []byte, offset int64) (int, error) { return f(p, offset) }

func randomBytes(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size)}).Read(data)
	return data
}

// increment adds one to a decimal counter by compare-and-swap, the given number of times.
func increment(ctx context.Context, b bucket.Bucket, key string, times int, unquoted bool) error {
	for times > 0 {
		data, etag, err := bucketio.ReadAll(ctx, b, key, bucket.GetOptions{}, 100)
		if err != nil && !errors.Is(err, bucket.ErrNotFound) {
			return err
		}
		n, _ := strconv.Atoi(string(data))
		_, err = bucketio.PutBytes(ctx, b, key, []byte(strconv.Itoa(n+1)), bucket.PutOptions{IfAbsent: etag == "", IfMatch: etag, UnquotedETag: unquoted})
		if err == nil {
			times--
		} else if !errors.Is(err, bucket.ErrConflict) {
			return err
		}
	}
	return nil
}

func collect[T any](seq iter.Seq2[T, error]) ([]T, error) {
	var all []T
	for v, err := range seq {
		if err != nil {
			return nil, err
		}
		all = append(all, v)
	}
	return all, nil
}
