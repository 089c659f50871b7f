package compat

import "slices"

// What testdata/format2.zip holds:
//
//	archive/                      begun in format 1 and upgraded; see format2Topics
//	disk1/, disk2/                the engine.Store that it was offloaded from, with the erased records
//	keyring-for-tests-only.txt    its two keys, which are public and must protect nothing
const (
	format2File = "testdata/format2.zip"
	keyringFile = "/keyring-for-tests-only.txt"
)

// packing is how an extent is stored. The archive's writers used these in this order.
type packing string

const (
	raw        packing = "raw"
	compressed packing = "zstd"
	encrypted  packing = "first key"
	both       packing = "zstd, second key"
)

// packedTopic is partition 0 of a topic.
type packedTopic struct {
	view
	// offloads says up to which offset it was offloaded with each packing.
	offloads map[packing]int64
	// extents are as the archive was left, after the repack of "merged" and the erase from "erased".
	extents []packing
}

func format2Topics() map[string]packedTopic {
	rolled := func(s script) view { return view{script: s, to: s.rolledEnd()} }
	paged := rolled(script{label: "paged"}.segments(90, 2))
	paged.from = 5
	erased := rolled(payments())
	erased.erasedKey, erased.erasedTo = "key-1", erased.to
	return map[string]packedTopic{
		"mixed": {
			rolled(script{label: "mixed", padding: 100}.segments(4, 5)),
			map[packing]int64{raw: 5, compressed: 10, encrypted: 15, both: 20}, []packing{raw, compressed, encrypted, both},
		},
		// Enough extents for a page. It was pruned to an offset inside a batch.
		"paged": {paged, map[packing]int64{encrypted: 180}, slices.Repeat([]packing{encrypted}, 88)},
		// Transactions cross from one packing into the next.
		"payments": {rolled(payments()), map[packing]int64{compressed: 8, encrypted: 12, both: 19}, []packing{compressed, encrypted, both}},
		"merged":   {rolled(payments()), map[packing]int64{raw: 8, compressed: 12, encrypted: 19}, []packing{both}},
		// The key is inside and outside transactions, and one batch has nothing else.
		"erased": {erased, map[packing]int64{raw: 8, encrypted: 19}, []packing{both, both, both}},
		// Each extent has two blocks, and a batch that lies in both.
		"large": {
			rolled(script{label: "large", padding: 5000}.data(0, 30).data(0, 35).roll().data(0, 30).data(0, 35).roll()),
			map[packing]int64{compressed: 65, both: 130}, []packing{compressed, both},
		},
		// The superseded history, lostElection, has the first key.
		"elected": {rolled(beforeElection().as("winner").segments(2, 4)), map[packing]int64{encrypted: 5, both: 13}, []packing{encrypted, both, both}},
	}
}
