#include "service/fleet/placement.h"

#include <math.h>
#include <xxhash.h>

#include "service/fleet/nomad.h"

double rendezvous_score(const char *subject, const char *candidate)
{
	const uint64_t hash = XXH64(candidate, strlen(candidate),
				    XXH64(subject, strlen(subject), 0));

	return ((double)(uint32_t)hash + 1) / ((double)UINT32_MAX + 1);
}

struct choice {
	json_t *node;
	int rank;
	double score;
};

static struct choice rate(json_t *node, const char *template, const char *subject)
{
	char random[ID_SIZE];

	if (subject)
		return (struct choice){ .node = node,
					.score = rendezvous_score(subject, text_at(node, "tag")) };
	random_id(random);

	/* With this score, a node comes first in proportion to its weight. */
	return (struct choice){ .node = node,
				.rank = 2 * (number_at(json_object_get(node, "warm"), template) >
					     0) +
					flag_at(node, "is_ready", false),
				.score = log(rendezvous_score(random, "")) /
					 (double)(number_at(node, "free_mib") + 1) };
}

static int compare_choices(const void *first, const void *second)
{
	const struct choice *a = first, *b = second;

	return b->rank - a->rank ?: (b->score > a->score) - (b->score < a->score);
}

static json_t *fail_no_node(json_t *silent, struct err *e)
{
	json_auto_t *listed = nomad_addresses(e);

	if (!listed)
		return NULL;
	if (json_array_size(silent))
		return fail_null(
			e, ERR_UNAVAILABLE,
			"no node takes sandboxes, and the one at %s does not answer; try again",
			text_in(silent, 0));
	return fail_null(
		e, ERR_UNAVAILABLE,
		"Nomad lists no node that takes sandboxes; see 'nomad job status wick-node'");
}

json_t *placement_choose(const char *template, const char *subject, struct err *e)
{
	json_auto_t *silent = json_array(), *all = membership_all(silent);
	scoped_heap struct choice *choices = xzalloc((json_array_size(all) + 1) * sizeof(*choices));
	size_t i, count = 0;
	json_t *node;

	json_array_foreach(all, i, node) {
		if (!flag_at(node, "is_draining", true) && nomad_lists(text_at(node, "address")) &&
		    !membership_is_self(node))
			choices[count++] = rate(node, template, subject);
	}
	if (!count)
		return fail_no_node(silent, e);
	qsort(choices, count, sizeof(*choices), compare_choices);

	json_t *chosen = json_array();
	for (i = 0; i < count; i++)
		json_array_append(chosen, choices[i].node);
	return chosen;
}
