package groups

import (
	"bytes"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestMembersComeAndGo(t *testing.T) {
	for _, newest := range []bool{false, true} {
		scenario(t, func(t *testing.T, w *world) {
			a := w.gateway()
			a.newest = newest
			b, c := a, a
			rebalance(&a, &b)
			equal(t, []int{int(a.generation), len(a.joined.Members), len(b.joined.Members)}, []int{1, 2, 0})
			rebalance(&c, &b, &a)
			equal(t, []int{int(c.generation), len(a.joined.Members)}, []int{2, 3})
			is(t, a.leave(), nil)
			is(t, a.beat(), kerr.UnknownMemberID)
			is(t, b.beat(), kerr.RebalanceInProgress)
			rebalance(&b, &c)
			equal(t, c.joined.LeaderID, b.id)
			equal(t, c.describe().State, "Stable")
			is(t, b.leave(), nil)
			is(t, c.leave(), nil)
			equal(t, c.describe().State, "Dead")
			is(t, c.commit("orders", 0, 4), map[bool]*kerr.Error{true: kerr.UnknownMemberID}[newest])
			c.has(1, -1)
		})
	}
}

func TestADeadMemberIsReplacedAndCannotCommit(t *testing.T) {
	scenario(t, func(t *testing.T, w *world) {
		a := w.gateway()
		b, outsider := a, a
		rebalance(&a, &b)
		time.Sleep(9 * time.Second)
		is(t, b.beat(), nil)
		time.Sleep(2 * time.Second)
		is(t, b.beat(), kerr.RebalanceInProgress)
		is(t, b.commit("orders", 0, 7), nil)
		stale := b
		is(t, b.join(), nil)
		is(t, b.commit("orders", 0, 1), kerr.RebalanceInProgress)
		rebalance(&b)
		is(t, a.commit("orders", 0, 1), kerr.UnknownMemberID)
		is(t, outsider.commit("orders", 0, 1), kerr.UnknownMemberID)
		is(t, stale.commit("orders", 0, 1), kerr.IllegalGeneration)
		is(t, stale.beat(), kerr.IllegalGeneration)
		b.has(0, 7)
	})
}

func TestAMemberThatOnlyBeatsCannotHoldUpARebalance(t *testing.T) {
	for _, stuckInSync := range []bool{false, true} {
		scenario(t, func(t *testing.T, w *world) {
			a := w.gateway()
			b := a
			rebalance(&a)
			began := time.Now()
			var errorCode int16
			go func() {
				is(t, b.join(), nil)
				_, errorCode = b.sync()
			}()
			if synctest.Wait(); stuckInSync {
				is(t, a.join(), nil)
			}
			for a.beat() != kerr.UnknownMemberID.Code && time.Since(began) < time.Hour {
				time.Sleep(7 * time.Second)
			}
			synctest.Wait()
			equal(t, time.Since(began), 63*time.Second)
			is(t, errorCode, map[bool]*kerr.Error{true: kerr.RebalanceInProgress}[stuckInSync])
			rebalance(&b)
		})
	}
}

func TestAStaticMemberRestartsWithoutARebalance(t *testing.T) {
	scenario(t, func(t *testing.T, w *world) {
		a := w.gateway()
		b := a
		a.instance = new("one")
		again := a
		rebalance(&a, &b)
		is(t, again.join(), nil)
		equal(t, again.joined.SkipAssignment, true)
		assignment, _ := again.sync()
		equal(t, assignment, a.id)
		is(t, b.beat(), nil)
		is(t, again.beat(), nil)
		is(t, a.beat(), kerr.FencedInstanceID)
		is(t, a.commit("orders", 0, 1), kerr.FencedInstanceID)
	})
}

func TestUsersSeeOnlyTheirOwnTopicsAndGroups(t *testing.T) {
	scenario(t, func(t *testing.T, w *world) {
		alice := w.gateway()
		bob := alice
		bob.User, bob.Allowed = "bob", func(topic string) bool { return topic == "orders" }
		withoutUsers := w.gateway()
		withoutUsers.User = ""
		is(t, withoutUsers.commit("secret", 0, 5), nil)
		is(t, bob.commit("secret", 0, 6), kerr.TopicAuthorizationFailed)
		offset, errorCode := bob.fetch("secret", 0)
		is(t, errorCode, kerr.TopicAuthorizationFailed)
		equal(t, offset, -1)
		all := &kmsg.OffsetFetchRequest{Groups: []kmsg.OffsetFetchRequestGroup{{Group: "g"}}}
		equal(t, bytes.Contains(alice.send(all).AppendTo(nil), []byte("secret")), true)
		equal(t, bytes.Contains(bob.send(all).AppendTo(nil), []byte("secret")), false)
		equal(t, bob.list(), nil)

		rebalance(&alice)
		posing := bob
		posing.id, posing.generation, posing.joined = alice.id, alice.generation, alice.joined
		_, syncCode := posing.sync()
		_, fetchCode := posing.fetch("orders", 0)
		for _, errorCode := range []int16{syncCode, fetchCode, posing.beat(), posing.leave(), posing.commit("orders", 0, 1), bob.describe().ErrorCode, bob.join()} {
			is(t, errorCode, kerr.GroupAuthorizationFailed)
		}
		equal(t, bob.list(), nil)
		is(t, alice.beat(), nil)

		bob.group = "his"
		rebalance(&bob)
		equal(t, bob.joined.Members[0].ProtocolMetadata, subscribed("orders"))
		equal(t, bob.describe().Members[0].ProtocolMetadata, subscribed("orders"))
		assigned := kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: "secret"}}}
		equal(t, bytes.Contains(bob.filterAssignment("consumer", assigned.AppendTo(nil)), []byte("secret")), false)
	})
}

func TestJoinsPastTheLimitsAreRefused(t *testing.T) {
	scenario(t, func(t *testing.T, w *world) {
		a := w.gateway()
		join := func(group, protocol string, session int32, size int) int16 {
			return a.send(&kmsg.JoinGroupRequest{
				Group: group, SessionTimeoutMillis: session, ProtocolType: "consumer",
				Protocols: []kmsg.JoinGroupRequestProtocol{{Name: protocol, Metadata: make([]byte, size)}},
			}).(*kmsg.JoinGroupResponse).ErrorCode
		}
		rebalance(&a)
		is(t, join("", "range", 10_000, 0), kerr.InvalidGroupID)
		is(t, join("g", "range", 1, 0), kerr.InvalidSessionTimeout)
		is(t, join("g", "other", 10_000, 0), kerr.InconsistentGroupProtocol)
		is(t, join("g", "range", 10_000, maxMemberBytes), kerr.InvalidRequest)
		is(t, a.beat(), nil)
		for range maxGroupMembers - 1 {
			go join("g", "range", 10_000, 0)
		}
		synctest.Wait()
		is(t, join("g", "range", 10_000, 0), kerr.GroupMaxSizeReached)
	})
}
