package tier

import (
	"math"
	"time"

	"github.com/tierlog/tierlog/tier/internal/outage"
)

// RetryForever is the Options.RetryFor that waits out an outage of any length.
const RetryForever time.Duration = math.MaxInt64

// RequestFailed reports whether an Archive's error comes from a failed read or
// write of an object, and not from damaged or changed data.
func RequestFailed(err error) bool { return outage.RequestFailed(err) }

// StoreDown reports whether a request failed in a way that is likely to affect
// every partition. A denied request is not such a failure, since a bucket policy
// may cover only some topics.
func StoreDown(err error) bool { return outage.RequestFailed(err) && !outage.RuledOut(err) }
