package gateway

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// metadata gives each topic as name/partitions/error code.
func (w rawClient) metadata(version int16, asked ...kmsg.MetadataRequestTopic) (got []string) {
	req := &kmsg.MetadataRequest{Version: version, Topics: asked, AllowAutoTopicCreation: true}
	for _, t := range w.ask(req).(*kmsg.MetadataResponse).Topics {
		if t.Topic == nil {
			t.Topic = new("")
		}
		got = append(got, fmt.Sprintf("%s/%d/%d", *t.Topic, len(t.Partitions), t.ErrorCode))
	}
	return got
}

func named(topic string) kmsg.MetadataRequestTopic { return kmsg.MetadataRequestTopic{Topic: &topic} }

func same(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestMetadataListsTheArchiveAndCreatesNothing(t *testing.T) {
	t.Parallel()
	w := newSite(t, Options{}).dial()
	for version := range int16(13) {
		same(t, w.metadata(version, named("new"), named("orders"), named("orders")), "new/0/3", "orders/3/0")
		same(t, w.metadata(version), "codec-gzip/1/0", "orders/3/0")
	}
	same(t, w.metadata(12, []kmsg.MetadataRequestTopic{}...))
	id := w.ask(&kmsg.MetadataRequest{Version: 12}).(*kmsg.MetadataResponse).Topics[1].TopicID
	same(t, w.metadata(12, kmsg.MetadataRequestTopic{TopicID: id}, kmsg.MetadataRequestTopic{TopicID: [16]byte{1}}), "orders/3/0", "/0/100")
}

func TestAStoreThatIsDownIsNeverAnUnknownTopic(t *testing.T) {
	t.Parallel()
	s := newSite(t, Options{})
	s.store.down.Store(true)
	same(t, s.dial().metadata(12, named("orders")), "orders/0/5")
	s.dial().send(encode(&kmsg.MetadataRequest{Version: 12})).isClosed("a list that cannot be made")
	s.store.down.Store(false)
	s.readsOrders()
}

func TestApiVersionsThatIsTooNewLearnsWhatToAsk(t *testing.T) {
	t.Parallel()
	w := newSite(t, Options{}).dial()
	resp := w.send(encode(&kmsg.ApiVersionsRequest{Version: 99})).receive(&kmsg.ApiVersionsResponse{}).(*kmsg.ApiVersionsResponse)
	i := slices.IndexFunc(resp.ApiKeys, func(k kmsg.ApiVersionsResponseApiKey) bool { return k.ApiKey == 18 })
	if resp.ErrorCode != kerr.UnsupportedVersion.Code || i < 0 {
		t.Fatalf("got %+v", resp)
	}
	must(t, kerr.ErrorForCode(w.ask(&kmsg.ApiVersionsRequest{Version: resp.ApiKeys[i].MaxVersion}).(*kmsg.ApiVersionsResponse).ErrorCode))
}

func TestWritesAreRefusedForGood(t *testing.T) {
	t.Parallel()
	s := newSite(t, Options{})
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	refused := func(what string, want *kerr.Error, errs ...error) {
		if err := errors.Join(errs...); !errors.Is(err, want) || want.Retriable {
			t.Errorf("%s: got %v, want %v", what, err, want)
		}
	}
	produce := func(opts ...kgo.Opt) error {
		return s.client(opts...).ProduceSync(ctx, &kgo.Record{Topic: "orders"}).FirstErr()
	}
	refused("produce", kerr.PolicyViolation, produce(kgo.DisableIdempotentWrite()))
	s.awaitMetric(`requests_total{api="Produce"} 1`)
	refused("idempotent produce", kerr.PolicyViolation, produce())
	if n := s.log.count("read-only.*request=Produce"); n != 1 {
		t.Errorf("two refusals of one program were logged %d times", n)
	}
	refused("transaction", kerr.TransactionalIDAuthorizationFailed, s.client(kgo.TransactionalID("t")).BeginTransaction())
	s.dial().send(encode(&kmsg.ProduceRequest{Version: 7, Acks: 0})).isClosed("acks=0")

	admin := kadm.NewClient(s.client())
	_, err := admin.CreateTopic(ctx, 1, 1, nil, "new")
	refused("create", kerr.PolicyViolation, err)
	_, err = admin.DeleteTopic(ctx, "orders")
	refused("delete", kerr.PolicyViolation, err)
	grown, err := admin.CreatePartitions(ctx, 1, "orders")
	refused("add partitions", kerr.PolicyViolation, err, grown.Error())
	trimmed, err := admin.DeleteRecords(ctx, kadm.Offsets{"orders": {0: {Topic: "orders", At: 5}}})
	refused("delete records", kerr.PolicyViolation, err, trimmed.Error())
	altered, err := admin.AlterTopicConfigs(ctx, []kadm.AlterConfig{{Name: "retention.ms", Value: new("1")}}, "orders")
	must(t, err)
	refused("alter configs", kerr.PolicyViolation, altered[0].Err)
	s.readsOrders()
}
