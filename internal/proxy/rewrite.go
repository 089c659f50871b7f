package proxy

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// limitVersions offers a client only the versions that both the broker and the proxy know.
func (c *conn) limitVersions(_ context.Context, asked *call, whole reply) ([][]byte, error) {
	c.history.software = asked.software[:min(len(asked.software), 100)]
	resp := &kmsg.ApiVersionsResponse{Version: asked.Version}
	if r := (kbin.Reader{Src: whole.body}); r.Int16() == kerr.UnsupportedVersion.Code {
		resp.Version = 0
	}
	if err := resp.ReadFrom(whole.body); err != nil {
		return nil, err
	}
	for i := range resp.ApiKeys {
		api := &resp.ApiKeys[i]
		least, most := versions(api.ApiKey)
		api.MinVersion, api.MaxVersion = max(api.MinVersion, least), min(api.MaxVersion, most)
	}
	resp.ApiKeys = slices.DeleteFunc(resp.ApiKeys, func(api kmsg.ApiVersionsResponseApiKey) bool { return api.MinVersion > api.MaxVersion })
	return [][]byte{whole.header, resp.AppendTo(nil)}, nil
}

// advertiseInMetadata changes the list of brokers, and leaves the topics after it as they are, since
// decoding those would take many times their size.
func (c *conn) advertiseInMetadata(_ context.Context, asked *call, whole reply) ([][]byte, error) {
	r := kbin.Reader{Src: whole.body}
	count, text, nullable, appendText := r.ArrayLen, r.String, r.NullableString, kbin.AppendString
	flexible := asked.ReplyHasTags()
	if flexible {
		count, text, nullable, appendText = r.CompactArrayLen, r.CompactString, r.CompactNullableString, kbin.AppendCompactString
	}
	if asked.Version >= 3 {
		r.Int32() // the throttle time
	}
	var changed []byte
	kept := whole.body // what has been read and is not yet in changed
	for n := count(); n > 0 && r.Ok(); n-- {
		id := r.Int32()
		changed = append(changed, kept[:len(kept)-len(r.Src)]...)
		host, port := text(), r.Int32()
		if r.Ok() {
			c.brokers.advertise(id, &host, &port)
		}
		changed, kept = kbin.AppendInt32(appendText(changed, host), port), r.Src
		if asked.Version >= 1 {
			nullable() // the rack
		}
		if flexible {
			kmsg.SkipTags(&r)
		}
	}
	return [][]byte{whole.header, changed, kept}, r.Complete()
}

// advertiseInReply changes the other replies that may name brokers.
func (c *conn) advertiseInReply(_ context.Context, asked *call, whole reply) ([][]byte, error) {
	decoded := asked.NewRequest().ResponseKind()
	if err := decoded.ReadFrom(whole.body); err != nil {
		return nil, err
	}
	named := false
	advertise := func(id int32, host *string, port *int32) {
		if *host != "" {
			c.brokers.advertise(id, host, port)
			named = true
		}
	}
	switch resp := decoded.(type) {
	case *kmsg.FindCoordinatorResponse:
		advertise(resp.NodeID, &resp.Host, &resp.Port)
		for i, b := range resp.Coordinators {
			advertise(b.NodeID, &resp.Coordinators[i].Host, &resp.Coordinators[i].Port)
		}
	case *kmsg.DescribeClusterResponse:
		for i, b := range resp.Brokers {
			advertise(b.NodeID, &resp.Brokers[i].Host, &resp.Brokers[i].Port)
		}
	case *kmsg.ProduceResponse:
		for i, b := range resp.Brokers {
			advertise(b.NodeID, &resp.Brokers[i].Host, &resp.Brokers[i].Port)
		}
	case *kmsg.ShareFetchResponse:
		for i, b := range resp.NodeEndpoints {
			advertise(b.NodeID, &resp.NodeEndpoints[i].Host, &resp.NodeEndpoints[i].Port)
		}
	case *kmsg.ShareAcknowledgeResponse:
		for i, b := range resp.NodeEndpoints {
			advertise(b.NodeID, &resp.NodeEndpoints[i].Host, &resp.NodeEndpoints[i].Port)
		}
	}
	if !named {
		return whole.unchanged(), nil
	}
	return [][]byte{whole.header, decoded.AppendTo(nil)}, nil
}
