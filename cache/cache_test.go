package cache_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/cache"
)

// newCache charges each value 1 KiB.
func newCache(t *testing.T, maxBytes int64) *cache.Cache[string] {
	t.Helper()
	c, err := cache.New(maxBytes, func(string) int64 { return 1 << 10 })
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

func constant(value string) func(context.Context) (string, error) {
	return func(context.Context) (string, error) { return value, nil }
}

func TestCallersShareOneLoadWheneverTheyArrive(t *testing.T) {
	c := newCache(t, 1<<20)
	for round := range 100 {
		keys := []string{"a" + strconv.Itoa(round), "b" + strconv.Itoa(round), "c" + strconv.Itoa(round)}
		var loads atomic.Int64
		var callers sync.WaitGroup
		for range 20 {
			callers.Go(func() {
				got, err := c.LoadMany(t.Context(), keys, func(_ context.Context, from, to int) ([]string, error) {
					loads.Add(1)
					return keys[from:to], nil
				})
				if err != nil || !slices.Equal(got, keys) {
					t.Errorf("got %v, %v", got, err)
				}
			})
		}
		callers.Wait()
		if loads.Load() != 1 {
			t.Fatalf("%d loads in round %d", loads.Load(), round)
		}
	}
}

func TestLoadManyAsksForTheShortestSpan(t *testing.T) {
	c := newCache(t, 1<<20)
	keys := []string{"a", "b", "c", "d", "e"}
	for _, key := range []string{"a", "c", "e"} {
		c.Offer(key, key, strings.Clone)
	}
	got, err := c.LoadMany(t.Context(), keys, func(_ context.Context, from, to int) ([]string, error) {
		if from != 1 || to != 4 {
			t.Errorf("asked for [%d, %d)", from, to)
		}
		return keys[from:to], nil
	})
	if err != nil || !slices.Equal(got, keys) || c.Stats() != (cache.Stats{Hits: 3, Misses: 2}) {
		t.Errorf("got %v, %v, %+v", got, err, c.Stats())
	}
	if _, err := c.LoadMany(t.Context(), []string{"x"}, func(context.Context, int, int) ([]string, error) { return nil, nil }); err == nil {
		t.Error("a load that returned too few values succeeded")
	}
}

func TestALoadOutlivesItsCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCache(t, 1<<20)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := c.Load(ctx, "k", func(ctx context.Context) (string, error) {
			time.Sleep(time.Minute)
			return "first", ctx.Err()
		})
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("the impatient caller got %v", err)
		}
		if got, err := c.Load(t.Context(), "k", constant("second")); got != "first" || err != nil {
			t.Fatalf("got %q, %v", got, err)
		}
	})
}

func TestAHungLoadEndsAndItsErrorIsNotKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCache(t, 1<<20)
		_, err := c.Load(t.Context(), "k", func(ctx context.Context) (string, error) {
			<-ctx.Done()
			return "partial", ctx.Err()
		})
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("got %v", err)
		}
		if got, err := c.Load(t.Context(), "k", constant("v")); got != "v" || err != nil {
			t.Fatalf("got %q, %v", got, err)
		}
	})
}

func TestAFullCacheKeepsWhatWasJustLoadedAndItsBound(t *testing.T) {
	const room, keys = 32, 300
	c := newCache(t, room<<10)
	for i := range keys {
		key := strconv.Itoa(i)
		if _, err := c.Load(t.Context(), key, constant(key)); err != nil {
			t.Fatal(err)
		}
		for range 200 { // popular enough to keep newcomers out
			if got, _ := c.Get(key); got != key {
				t.Fatalf("%s is gone right after its load", key)
			}
		}
	}
	held := 0
	for i := range keys {
		if _, ok := c.Get(strconv.Itoa(i)); ok {
			held++
		}
	}
	if held > room || held < room/2 {
		t.Errorf("it holds %d values, with room for %d", held, room)
	}
}

func TestOfferEvictsNothing(t *testing.T) {
	c := newCache(t, 32<<10)
	var kept []string
	clones := 0
	for i := range 100 {
		if key := strconv.Itoa(i); c.Offer(key, key, func(s string) string { clones++; return s }) {
			kept = append(kept, key)
		}
	}
	if len(kept) < 16 || len(kept) > 32 || clones != len(kept) {
		t.Errorf("kept %d values and cloned %d", len(kept), clones)
	}
	for _, key := range kept {
		if _, ok := c.Get(key); !ok {
			t.Errorf("%s was evicted", key)
		}
	}
}

func TestCloseEndsLoadsAndWaitsForThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCache(t, 1<<20)
		var ended atomic.Bool
		result := make(chan error, 1)
		go func() {
			_, err := c.Load(t.Context(), "k", func(ctx context.Context) (string, error) {
				<-ctx.Done()
				time.Sleep(time.Second)
				ended.Store(true)
				return "", ctx.Err()
			})
			result <- err
		}()
		synctest.Wait()
		c.Close()
		if !ended.Load() {
			t.Error("Close returned before the load")
		}
		if err := <-result; !errors.Is(err, cache.ErrClosed) {
			t.Errorf("got %v", err)
		}
	})
}

func TestCloseIsSafeDuringUse(t *testing.T) {
	for range 20 {
		c := newCache(t, 16<<10)
		var users sync.WaitGroup
		for user := range 4 {
			users.Go(func() {
				for i := 0; ; i++ {
					key := strconv.Itoa(4*i + user)
					c.Offer("offered "+key, key, strings.Clone)
					if _, err := c.Load(t.Context(), key, constant(key)); err != nil {
						if !errors.Is(err, cache.ErrClosed) {
							t.Error(err)
						}
						return
					}
					if i == 20 {
						c.Close()
					}
				}
			})
		}
		users.Wait()
	}
}

func TestNamespacesShareTheLimitButNotTheirKeys(t *testing.T) {
	c := newCache(t, 64<<10)
	users := []*cache.Cache[string]{c, c.Namespace(), c.Namespace()}
	for i, user := range users {
		if got, err := user.Load(t.Context(), "k", constant(strconv.Itoa(i))); err != nil || got != strconv.Itoa(i) {
			t.Errorf("user %d got %q, %v", i, got, err)
		}
	}
	for i := 0; users[1].Offer(strconv.Itoa(i), "", strings.Clone); {
		i++
	}
	if users[2].Offer("more", "", strings.Clone) {
		t.Error("one namespace filled the cache, and another still has room")
	}
	users[1].Close()
	if _, err := users[1].Load(t.Context(), "k", constant("")); !errors.Is(err, cache.ErrClosed) {
		t.Errorf("a closed namespace gives %v", err)
	}
	if got, _ := users[2].Get("k"); got != "2" || users[2].Stats() != (cache.Stats{Hits: 1, Misses: 1}) {
		t.Errorf("the open namespace has %q and %+v", got, users[2].Stats())
	}
}

func TestANamespacesLoadMayEndAfterTheCacheIsClosed(t *testing.T) {
	c := newCache(t, 1<<20)
	user := c.Namespace()
	defer user.Close()
	got, err := user.Load(t.Context(), "k", func(context.Context) (string, error) {
		c.Close()
		return "late", nil
	})
	if got != "late" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
	if _, err := user.Load(t.Context(), "k", constant("")); !errors.Is(err, cache.ErrClosed) {
		t.Errorf("the next load gives %v", err)
	}
}
