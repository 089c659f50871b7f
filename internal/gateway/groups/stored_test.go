package groups

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/tierlog/tierlog/integration/intercept"
	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/tier/bucket"
)

func TestAnEmptyGroupKeepsItsOwnerUntilItIsDeleted(t *testing.T) {
	for _, readOnly := range []bool{false, true} {
		scenario(t, func(t *testing.T, w *world) {
			alice := w.gateway()
			bob := alice
			if readOnly {
				w.refuseWrites(bucket.ErrDenied)
			} else {
				bob = w.gateway()
			}
			bob.User = "bob"
			is(t, alice.commit("orders", 0, 5), nil)
			time.Sleep(2 * ownerAge)
			_, fetchCode := bob.fetch("orders", 0)
			for _, code := range []int16{fetchCode, bob.commit("orders", 1, 1), bob.describe().ErrorCode, bob.deleteOffset("orders", 0), bob.delete(), bob.join()} {
				is(t, code, kerr.GroupAuthorizationFailed)
			}
			equal(t, bob.list(), nil)
			equal(t, alice.list(), []string{"g"})
			alice.has(0, 5)

			is(t, alice.delete(), nil)
			equal(t, alice.list(), nil)
			time.Sleep(ownerAge)
			is(t, bob.commit("orders", 1, 1), nil)
			bob.has(0, -1)
			is(t, alice.commit("orders", 0, 5), kerr.GroupAuthorizationFailed)
			w.fail(nil)
		})
	}
}

func TestAGroupWithoutAnOwnerGoesToTheFirstUserWhoCommits(t *testing.T) {
	scenario(t, func(t *testing.T, w *world) {
		anonymous, alice := w.gateway(), w.gateway()
		anonymous.User = ""
		is(t, anonymous.commit("secret", 0, 5), nil)
		bob := alice
		bob.User, bob.Allowed = "bob", func(topic string) bool { return topic == "orders" }
		equal(t, bob.list(), nil)
		is(t, bob.delete(), kerr.GroupAuthorizationFailed)
		is(t, alice.commit("orders", 0, 1), nil)
		is(t, bob.commit("orders", 0, 2), kerr.GroupAuthorizationFailed)
		is(t, anonymous.delete(), nil)
	})
}

func TestOnlyWhatNoMemberReadsIsDeleted(t *testing.T) {
	scenario(t, func(t *testing.T, w *world) {
		w.ids["other"] = "c"
		a := w.gateway()
		is(t, a.delete(), kerr.GroupIDNotFound)
		is(t, a.deleteOffset("orders", 0), kerr.GroupIDNotFound)
		rebalance(&a)
		for _, topic := range []string{"orders", "other"} {
			is(t, a.commit(topic, 0, 5), nil)
			is(t, a.commit(topic, 1, 6), nil)
		}
		is(t, a.delete(), kerr.NonEmptyGroup)
		is(t, a.deleteOffset("orders", 0), kerr.GroupSubscribedToTopic)
		is(t, a.deleteOffset("other", 0), nil)
		is(t, a.leave(), nil)
		is(t, a.deleteOffset("orders", 0), nil)
		b := w.gateway()
		b.has(0, -1)
		b.has(1, 6)
		w.fail(func(call intercept.Call) error {
			return map[intercept.Op]error{intercept.Delete: bucket.ErrDenied}[call.Op]
		})
		is(t, a.delete(), kerr.GroupAuthorizationFailed)
		w.fail(nil)
		is(t, a.delete(), nil)
		b.has(1, -1)
	})
}

func TestAGroupExpiresOnlyAfterItHasBeenUnusedAtEveryGateway(t *testing.T) {
	scenario(t, func(t *testing.T, w *world) {
		const retention = 8 * time.Hour
		member := w.gateway()
		w.retention = retention
		expiring := w.gateway()
		expiring.group = "abandoned"
		is(t, expiring.commit("orders", 0, 5), nil)
		rebalance(&member)
		is(t, member.commit("orders", 0, 5), nil)
		stay := func(d time.Duration) {
			for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(9 * time.Second) {
				is(t, member.beat(), nil)
			}
		}
		stay(retention)
		equal(t, expiring.list(), []string{"abandoned", "g"})
		stay(3 * maxRenewEvery)
		equal(t, expiring.list(), []string{"g"})
		is(t, member.leave(), nil)
		time.Sleep(retention)
		equal(t, expiring.list(), []string{"g"})
		time.Sleep(3 * maxRenewEvery)
		equal(t, expiring.list(), nil)
		for entry := range w.store.List(t.Context(), "groups/", bucket.ListOptions{}) {
			t.Errorf("%s is left", entry.Key)
		}
	})
}

func TestListingGroupsAgainReadsNoneOfThem(t *testing.T) {
	scenario(t, func(t *testing.T, w *world) {
		groups := testenv.Size(300, 5000)
		writer, lister := w.gateway(), w.gateway()
		for i := range groups {
			writer.group = fmt.Sprint("group-", i)
			is(t, writer.commit("orders", 0, 1), nil)
		}
		writer.c.Close()
		equal(t, len(lister.list()), groups)
		other := w.gateway()
		other.group = "group-0"
		is(t, other.commit("orders", 0, 2), nil)
		other.c.Close()
		before := w.requests
		for range 60 {
			time.Sleep(time.Second)
			equal(t, len(lister.list()), groups)
		}
		if requests := w.requests - before; requests > int(time.Minute/listAge) {
			t.Errorf("%d requests in a minute", requests)
		}
		is(t, lister.commit("orders", 0, 1), nil)
		equal(t, len(lister.list()), groups+1)
	})
}
