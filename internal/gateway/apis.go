package gateway

import (
	"cmp"
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/gateway/groups"
	"github.com/tierlog/tierlog/internal/wire"
)

func versions(key kmsg.Key, least, most int16) kmsg.ApiVersionsResponseApiKey {
	return kmsg.ApiVersionsResponseApiKey{ApiKey: key.Int16(), MinVersion: least, MaxVersion: most}
}

// supportedAPIs lists the requests that are advertised. No other is ever decoded.
func supportedAPIs() []kmsg.ApiVersionsResponseApiKey {
	apis := slices.Concat(groups.Versions(), refusedAPIs(), []kmsg.ApiVersionsResponseApiKey{
		versions(kmsg.ApiVersions, 0, 3),
		versions(kmsg.SASLHandshake, 0, 1),
		versions(kmsg.SASLAuthenticate, 0, 2),
		versions(kmsg.Metadata, 0, 12),
		versions(kmsg.Fetch, 4, 12),
		versions(kmsg.ListOffsets, 1, 7),
		versions(kmsg.FindCoordinator, 0, 4),
		versions(kmsg.DescribeCluster, 0, 0),
		versions(kmsg.DescribeConfigs, 0, 4),
		versions(kmsg.ListPartitionReassignments, 0, 0),
	})
	slices.SortFunc(apis, func(a, b kmsg.ApiVersionsResponseApiKey) int { return cmp.Compare(a.ApiKey, b.ApiKey) })
	return apis
}

func (s *Server) supports(key, version int16) bool {
	return slices.ContainsFunc(s.apis, func(api kmsg.ApiVersionsResponseApiKey) bool {
		return api.ApiKey == key && api.MinVersion <= version && version <= api.MaxVersion
	})
}

// versionTooNew answers an ApiVersions request of an unknown version. The reply is
// at version 0, which every client reads, and lists the versions to use.
func (s *Server) versionTooNew() kmsg.Response {
	return &kmsg.ApiVersionsResponse{ErrorCode: kerr.UnsupportedVersion.Code, ApiKeys: s.apis}
}

// dispatch answers any request of an authenticated client but Fetch.
func (c *conn) dispatch(ctx context.Context, h wire.Header, req kmsg.Request) (kmsg.Response, error) {
	switch req := req.(type) {
	case *kmsg.ListOffsetsRequest:
		return c.listOffsets(ctx, req)
	case *kmsg.MetadataRequest:
		return c.metadata(ctx, req)
	case *kmsg.FindCoordinatorRequest:
		return c.findCoordinator(h, req), nil
	case *kmsg.DescribeClusterRequest:
		return c.describeCluster(), nil
	case *kmsg.DescribeConfigsRequest:
		return c.describeConfigs(ctx, req)
	case *kmsg.ListPartitionReassignmentsRequest:
		return req.ResponseKind(), nil
	case *kmsg.ConsumerGroupHeartbeatRequest:
		c.explain(classicOnly, h)
		return &kmsg.ConsumerGroupHeartbeatResponse{ErrorCode: kerr.UnsupportedVersion.Code, ErrorMessage: new(classicOnly)}, nil
	}
	if resp, err := c.refuse(req); resp != nil || err != nil {
		c.explain(refusingWrites, h)
		return resp, err
	}
	return c.groups.Handle(ctx, req, groups.Caller{
		User: c.user.name, ClientID: h.ClientID, Host: c.host, Allowed: c.user.allowed, OnRefusal: c.logRefusal, Memory: c.claim,
	}), nil
}
