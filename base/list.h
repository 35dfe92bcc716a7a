/* An intrusive, circular, doubly linked list. A node that is on no list points to itself. */
#pragma once

#include "base/util.h"

struct list {
	struct list *next, *prev;
};

static inline void list_init(struct list *node)
{
	node->next = node->prev = node;
}

/* For a head: whether the list has members. For a member: whether it is on a list. */
static inline bool list_linked(const struct list *node)
{
	return node->next != node;
}

static inline void list_remove(struct list *node)
{
	node->prev->next = node->next;
	node->next->prev = node->prev;
	list_init(node);
}

static inline void list_append(struct list *head, struct list *node)
{
	node->prev = head->prev;
	node->next = head;
	head->prev->next = node;
	head->prev = node;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): a declaration cannot be put in parentheses */
/* The body may remove or free @item, and no other member. */
#define list_for_each(type, item, head, member)                                         \
	for (struct list *at_ = (head)->next, *next_; next_ = at_->next, at_ != (head); \
	     at_ = next_)                                                               \
		for (type *item = container_of(at_, type, member); item; item = NULL)
/* NOLINTEND(bugprone-macro-parentheses) */
