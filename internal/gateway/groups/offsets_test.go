package groups

import (
	"errors"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/tierlog/tierlog/integration/intercept"
	"github.com/tierlog/tierlog/tier/bucket"
)

func TestOffsetsOfAnyGroupNameSurviveARestart(t *testing.T) {
	scenario(t, func(t *testing.T, w *world) {
		names := []string{"g", "G", "../topics/x", "a/b", ".", " ", "\x00\n", "grüße <&>", strings.Repeat("n", maxNameBytes)}
		a := w.gateway()
		for i, name := range names {
			a.group = name
			is(t, a.commit("orders", 0, int64(i)), nil)
		}
		a.group = "\xff"
		is(t, a.commit("orders", 0, 1), kerr.InvalidGroupID)
		a.c.Close()
		b := w.gateway()
		for i, name := range names {
			b.group = name
			b.has(0, int64(i))
		}
		equal(t, b.describe().State, "Empty")
		equal(t, b.list(), slices.Sorted(slices.Values(names)))
	})
}

func TestATopicMadeAgainInheritsNothing(t *testing.T) {
	scenario(t, func(t *testing.T, w *world) {
		a := w.gateway()
		is(t, a.commit("orders", 0, 9), nil)
		is(t, a.commit("orders", 100, 9), kerr.UnknownTopicOrPartition)
		is(t, a.commit("nothing", 0, 9), kerr.UnknownTopicOrPartition)
		w.ids["orders"] = "c"
		a.has(0, -1)
	})
}

func TestTwoGatewaysKeepEachOthersCommitsAndShareWrites(t *testing.T) {
	scenario(t, func(t *testing.T, w *world) {
		gateways := []client{w.gateway(), w.gateway()}
		var all sync.WaitGroup
		for p := range int32(100) {
			all.Go(func() { is(t, gateways[p%2].commit("orders", p, int64(p)), nil) })
		}
		all.Wait()
		writes := w.writes
		if writes > 10 {
			t.Errorf("100 commits took %d writes", writes)
		}
		for p := range int32(100) {
			gateways[(p+1)%2].has(p, int64(p))
		}
		is(t, gateways[0].commit("orders", 2, 2), nil)
		equal(t, w.writes, writes)
		// What one gateway wrote last is no proof of what is stored.
		is(t, gateways[1].commit("orders", 2, 50), nil)
		is(t, gateways[0].commit("orders", 2, 2), nil)
		gateways[1].has(2, 2)
		equal(t, gateways[0].c.heldBytes(), 0)
	})
}

func TestAnOutageIsRetriableAndLeavesMembersAlone(t *testing.T) {
	for _, fault := range []func(intercept.Call) error{
		func(intercept.Call) error { return errors.New("down") },
		func(intercept.Call) error { return bucket.ErrDenied },
		func(intercept.Call) error { time.Sleep(14 * time.Second); return errors.New("timed out") },
	} {
		scenario(t, func(t *testing.T, w *world) {
			a := w.gateway()
			is(t, a.commit("orders", 0, 5), nil)
			w.fail(fault)
			rebalance(&a)
			is(t, a.commit("orders", 0, 6), kerr.CoordinatorLoadInProgress)
			for _, a.newest = range []bool{false, true} {
				is(t, a.beat(), nil)
				_, errorCode := a.fetch("orders", 0)
				is(t, errorCode, kerr.CoordinatorLoadInProgress)
			}
			w.fail(nil)
			a.has(0, 5)
			is(t, a.commit("orders", 0, 6), nil)
			new(w.gateway()).has(0, 6)
		})
	}
}

func TestRefusedWritesAreKeptInMemoryAndLoggedOnce(t *testing.T) {
	for _, refusal := range []error{bucket.ErrDenied, bucket.ErrUnconditional, syscall.EROFS} {
		scenario(t, func(t *testing.T, w *world) {
			is(t, new(w.gateway()).commit("orders", 1, 3), nil)
			w.refuseWrites(refusal)
			a := w.gateway()
			for offset := range int64(4) {
				is(t, a.commit("orders", 0, offset), nil)
				a.has(0, offset)
				time.Sleep(40 * time.Second)
			}
			a.has(1, 3)
			equal(t, strings.Count(w.log.String(), "kept in memory"), 1)
			w.fail(nil)
			time.Sleep(2 * writeBackEvery)
			is(t, a.commit("orders", 0, 9), nil)
			a.has(0, 9)
			new(w.gateway()).has(0, 9)
		})
	}
}

func (w *world) refuseWrites(refusal error) {
	w.fail(func(call intercept.Call) error { return map[intercept.Op]error{intercept.Put: refusal}[call.Op] })
}

func TestKeptOffsetsReachTheStoreWithoutBeingCommittedAgain(t *testing.T) {
	for name, then := range map[string]func(client){
		"in time":  func(client) { time.Sleep(2 * writeBackEvery) },
		"at Close": func(a client) { a.c.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, func(t *testing.T, w *world) {
				a, groups := w.gateway(), strings.Fields("a b c d e f")
				is(t, a.commit("orders", 0, 1), nil)
				w.refuseWrites(bucket.ErrDenied)
				for _, a.group = range groups {
					is(t, a.commit("orders", 0, 7), nil)
				}
				before := w.written()
				time.Sleep(10 * writeBackEvery)
				w.fail(nil)
				if tries := w.written() - before; tries > 10 {
					t.Errorf("a read-only store was tried %d times in 10 rounds", tries)
				}
				then(a)
				b := w.gateway()
				for _, b.group = range groups {
					b.has(0, 7)
				}
				a.c.Close()
				equal(t, a.c.heldBytes(), 0)
			})
		})
	}
}

func TestTheCommitAfterOneRefusalIsStoredWithWhatWasKept(t *testing.T) {
	scenario(t, func(t *testing.T, w *world) {
		a, b := w.gateway(), w.gateway()
		w.refuseWrites(bucket.ErrDenied)
		is(t, a.commit("orders", 0, 7), nil)
		w.fail(nil)
		is(t, a.commit("orders", 1, 8), nil)
		b.has(0, 7)
		b.has(1, 8)
	})
}

func TestAKeptOffsetGivesWayToALaterCommitAtAnotherGateway(t *testing.T) {
	scenario(t, func(t *testing.T, w *world) {
		a, b := w.gateway(), w.gateway()
		w.refuseWrites(bucket.ErrDenied)
		is(t, a.commit("orders", 0, 7), nil)
		is(t, a.commit("orders", 1, 8), nil)
		w.fail(nil)
		is(t, b.commit("orders", 0, 50), nil)
		time.Sleep(2 * writeBackEvery)
		a.has(0, 50)
		b.has(1, 8)
	})
}
