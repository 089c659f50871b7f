package s3core

import (
	"testing"

	"github.com/tierlog/tierlog/tier/bucket"
)

func TestPartsAreAlignedAndAtMostTenThousand(t *testing.T) {
	const mib = 1 << 20
	for _, test := range []struct{ size, wanted, want int64 }{
		{0, 5 * mib, 5 * mib},
		{1 << 30, 5*mib + 1, 5*mib + bucket.ReadUnit},
		{10_000 * 5 * mib, 5 * mib, 5 * mib},
		{10_000*5*mib + 1, 5 * mib, 5*mib + bucket.ReadUnit},
		{20 * mib, 0, 16 * mib},
		{512 * mib, 0, 32 * mib},
		{2 << 30, 0, 64 * mib},
		{1 << 40, 16 * mib, 105 * mib},
	} {
		if got := partSizeFor(test.size, test.wanted); got != test.want {
			t.Errorf("%+v: got %d", test, got)
		}
	}
}
