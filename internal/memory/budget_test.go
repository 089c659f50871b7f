package memory

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

const mib = 1 << 20

// inBudget runs a test on a budget of 64 MiB, in virtual time.
func inBudget(t *testing.T, test func(*testing.T, *Budget)) {
	synctest.Test(t, func(t *testing.T) {
		b := New(64*mib, 30*time.Second)
		defer b.Close()
		test(t, b)
	})
}

// asking is a claim that may still be waiting.
type asking struct {
	*Claim
	done chan error
}

func ask(t *testing.T, c *Claim, bytes int64) asking {
	a := asking{c, make(chan error, 1)}
	go func() { a.done <- c.Grow(t.Context(), bytes) }()
	synctest.Wait()
	return a
}

func (a asking) is(t *testing.T, granted bool) asking {
	t.Helper()
	synctest.Wait()
	if got := len(a.done) > 0; got != granted {
		t.Fatalf("granted: got %v, want %v", got, granted)
	}
	return a
}

func fill(t *testing.T, b *Budget) (claims []asking) {
	for range 4 {
		claims = append(claims, ask(t, b.NewClient().NewClaim(), 16*mib).is(t, true))
	}
	return claims
}

func TestAClientPastItsShareWaitsAndHoldsUpNoOther(t *testing.T) {
	inBudget(t, func(t *testing.T, b *Budget) {
		ask(t, b.NewClient().NewClaim(), 1).is(t, true) // so that it is not alone
		greedy := b.NewClient()
		first := ask(t, greedy.NewClaim(), 15*mib).is(t, true)
		second := ask(t, greedy.NewClaim(), 2*mib).is(t, false)
		third := ask(t, greedy.NewClaim(), 1).is(t, false)
		if greedy.NewClaim().TryGrow(1) || !greedy.Waiting() {
			t.Error("a client that waits has spare memory")
		}
		ask(t, b.NewClient().NewClaim(), 10*mib).is(t, true)
		first.Release()
		second.is(t, true)
		third.is(t, true)
	})
}

func TestAClientHasHalfOnlyWhileItIsAlone(t *testing.T) {
	inBudget(t, func(t *testing.T, b *Budget) {
		lone := b.NewClient()
		wantShare := func(want int64) {
			t.Helper()
			if got := lone.Share(); got != want {
				t.Errorf("its share is %d, want %d", got, want)
			}
		}
		ask(t, lone.NewClaim(), 4*mib).is(t, true)
		ahead := lone.NewClaim()
		if ahead.TryGrow(28*mib+1) || !ahead.TryGrow(28*mib) {
			t.Error("it could not take exactly half")
		}
		other := ask(t, b.NewClient().NewClaim(), 8*mib).is(t, true)
		wantShare((64 - 8) * mib / 4)
		other.Release()
		wantShare(32 * mib)

		large := ask(t, b.NewClient().NewClaim(), 20*mib).is(t, false)
		wantShare(16 * mib)
		ahead.Idle(func() {})
		time.Sleep(2 * grace)
		large.is(t, true)
	})
}

func TestAClaimLargerThanTheBudgetGoesToOneClientAtATime(t *testing.T) {
	inBudget(t, func(t *testing.T, b *Budget) {
		first := ask(t, b.NewClient().NewClaim(), 100*mib).is(t, true)
		second := ask(t, b.NewClient().NewClaim(), 100*mib).is(t, false)
		third := ask(t, b.NewClient().NewClaim(), 17*mib).is(t, false)
		ask(t, b.NewClient().NewClaim(), 8*mib).is(t, true)
		first.Release()
		second.is(t, true)
		third.is(t, false)
		second.Idle(func() {})
		time.Sleep(2 * grace)
		third.is(t, true)
	})
}

func TestIdleMemoryIsTakenBackSoonOnlyIfItIsNeeded(t *testing.T) {
	inBudget(t, func(t *testing.T, b *Budget) {
		var reclaimed [4]atomic.Bool
		claims := fill(t, b)
		for i, c := range claims[:3] {
			c.Idle(func() { reclaimed[i].Store(true) })
		}
		ask(t, b.NewClaim(), small).is(t, true).Release()
		late := ask(t, b.NewClaim(), mib).is(t, false)
		time.Sleep(grace + grace/10)
		late.is(t, true)
		if !reclaimed[0].Load() || claims[0].Busy() || reclaimed[1].Load() || !claims[1].Busy() {
			t.Error("the longest idle claim was not the only one taken back")
		}
		time.Sleep(30 * time.Second)
		if !reclaimed[2].Load() || b.InUse() != 33*mib {
			t.Errorf("%d bytes are in use after the idle limit", b.InUse())
		}
	})
}

func TestARequestThatCouldWaitForEverIsRefused(t *testing.T) {
	inBudget(t, func(t *testing.T, b *Budget) {
		if err := b.NewClaim().Grow(t.Context(), 16*mib+1); !errors.Is(err, ErrExhausted) {
			t.Errorf("more than a quarter: %v", err)
		}
		var requests []asking
		for range 8 {
			requests = append(requests, ask(t, b.NewClaim(), 8*mib).is(t, true))
		}
		waiting := ask(t, requests[0].Claim, 8*mib).is(t, false)
		ask(t, requests[1].Claim, 8*mib).is(t, false)
		if err := requests[2].Grow(t.Context(), 8*mib); !errors.Is(err, ErrExhausted) {
			t.Errorf("a third that waits with its memory: %v", err)
		}
		requests[2].Release()
		requests[3].Release()
		waiting.is(t, true)
	})
}

func TestAWaiterThatLeavesLetsTheNextIn(t *testing.T) {
	inBudget(t, func(t *testing.T, b *Budget) {
		fill(t, b)[0].Resize(8 * mib)
		ctx, cancel := context.WithCancel(t.Context())
		go func() { _ = b.NewClaim().Grow(ctx, 9*mib) }()
		synctest.Wait()
		next := ask(t, b.NewClaim(), mib).is(t, false)
		cancel()
		next.is(t, true)
	})
}

func TestAQuotaCountsAgainstTheBudget(t *testing.T) {
	inBudget(t, func(t *testing.T, b *Budget) {
		quota := b.NewQuota(1)
		quota.Add(3 * mib)
		if !quota.Fits(mib) || quota.Fits(mib+1) || b.InUse() != 3*mib {
			t.Errorf("%d bytes are in use", b.InUse())
		}
		if quota.TryAdd(mib+1) || !quota.TryAdd(mib) || quota.TryAdd(1) || b.InUse() != 4*mib {
			t.Errorf("%d bytes are in use of a full quota", b.InUse())
		}
	})
}
