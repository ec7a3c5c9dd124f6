# Writes a logistic glm for `oddsmill import`. It needs only base R.
#
#   oddsmill_export(fit, "exported.json")
#
# The file holds the predictors' levels and the model's predictions for synthetic records, from
# which oddsmill rebuilds and checks the model. It holds none of the training records.
oddsmill_export <- function(fit, file) {
  if (!identical(class(fit)[1], "glm") || fit$family$link != "logit" ||
    !fit$family$family %in% c("binomial", "quasibinomial")) {
    stop("oddsmill imports a binomial glm with the logit link.")
  }
  if (!fit$converged) stop("The fit did not converge.")
  if (anyNA(coef(fit))) stop("Some coefficients are NA. Remove the collinear terms.")
  if (!is.null(fit$call$offset)) stop("Write the offset in the formula, as offset(column).")
  response <- model.response(model.frame(fit))
  if (nlevels(response) > 2) stop("The outcome has more than two levels.")
  # At a maximum, one more Newton step moves nothing. Under separation it moves log-odds by 1.
  design <- model.matrix(fit)
  spread <- fit$fitted.values * (1 - fit$fitted.values)
  working <- (fit$y - fit$fitted.values) / spread
  step <- lm.wfit(design, working, fit$prior.weights * spread, tol = 1e-14)$coefficients
  runaway <- names(which(abs(step) * apply(abs(design), 2, max) > 0.3))
  if (length(runaway)) {
    stop("The estimates of ", toString(runaway), " have not converged, as under separation.")
  }

  formula <- delete.response(terms(fit))
  expressions <- as.list(attr(formula, "variables"))[-1]
  if (any(c("$", "[[", "[") %in% all.names(formula))) stop("Name plain columns, and give data =.")
  data <- lapply(setNames(nm = all.vars(formula)), function(name) {
    eval(as.name(name), fit$data, environment(formula))
  })
  # A short vector, such as the breaks of cut(), is a constant and no column.
  is_column <- lengths(data) >= length(fit$y)
  columns_in <- function(e) intersect(all.vars(e), names(data)[is_column])
  literals <- function(e) {
    if (length(columns_in(e))) {
      return(unlist(lapply(as.list(e)[-1], literals)))
    }
    value <- try(eval(e, environment(formula)), silent = TRUE)
    if (is.numeric(value)) value[is.finite(value)]
  }

  training <- as.data.frame(data[is_column], check.names = FALSE)
  frame_of <- function(records) suppressWarnings(model.frame(formula, records, na.action = na.pass))
  to_factor <- c("factor", "as.factor", "ordered", "relevel", "C", "as.character")
  columns <- lapply(setNames(nm = names(data)[is_column]), function(name) {
    values <- data[[name]]
    if (is.matrix(values)) stop("The predictor ", name, " is a matrix. Use plain columns.")
    uses <- which(vapply(expressions, function(e) name %in% columns_in(e), NA))
    is_factor <- vapply(expressions[uses], function(e) {
      is.call(e) && deparse(e[[1]]) %in% to_factor && all(all.names(e) != "cut")
    }, NA)
    uses_na <- anyNA(values[complete.cases(frame_of(training))])
    if (!is.numeric(values) || any(is_factor)) {
      return(list(name = name, levels = sort(unique(values), na.last = if (uses_na) TRUE else NA)))
    }
    if (uses_na) stop("A missing ", name, " gets a prediction. Make that a column of its own.")
    cuts <- as.numeric(unlist(lapply(expressions[uses], literals)))
    cuts <- sort(unique(c(cuts, -cuts)))
    steps <- pmax(abs(cuts) * 2^-52, 1e-300)
    ends <- range(pretty(values[is.finite(values)]))
    # Values around a cut, even one outside the usual range, tell a bend there from a jump.
    around <- cuts + outer(abs(cuts) + 1, c(-0.37, -0.011, 0.011, 0.37))
    few <- unique(values[is.finite(values)])
    beside <- c(cuts - steps, cuts, cuts + steps, around, if (length(few) <= 20) few)
    list(name = name, cuts = cuts, beside = beside, ends = ends)
  })

  pairs <- list()
  in_terms <- attr(formula, "factors")
  for (term in seq_along(attr(formula, "term.labels"))) {
    together <- sort(unique(unlist(lapply(expressions[in_terms[, term] > 0], columns_in))))
    if (length(together) > 1) pairs <- unique(c(pairs, combn(together, 2, simplify = FALSE)))
  }

  if (exists(".Random.seed", globalenv())) {
    state <- get(".Random.seed", globalenv())
    on.exit(assign(".Random.seed", state, globalenv()))
  }
  set.seed(1)
  sizes <- vapply(columns, function(own) length(own$levels) + 3 * length(own$cuts) + 2, 0)
  rows <- 500 + 25 * (sum(sizes) + sum(vapply(pairs, function(pair) prod(sizes[pair]), 0)))
  if (rows > 1e5) stop("The model has too many coefficients to export.")
  probes <- data.frame(row.names = seq_len(rows))
  for (own in columns) {
    values <- own$levels
    if (is.null(values)) {
      values <- c(own$beside, runif(length(own$beside) + 20, own$ends[1], own$ends[2]))
    }
    probes[[own$name]] <- values[sample.int(length(values), rows, replace = TRUE)]
  }
  # A level that only rows with missing values had is unknown to the model.
  frame <- frame_of(probes)
  known <- complete.cases(frame)
  for (name in names(fit$xlevels)) known <- known & frame[[name]] %in% fit$xlevels[[name]]
  probes <- probes[known, , drop = FALSE]
  log_odds <- suppressWarnings(predict(fit, probes))
  probes <- probes[is.finite(log_odds), , drop = FALSE]
  # A term such as I(age - mean(age)) means something else for each set of records.
  if (length(columns)) {
    plain <- function(own) matrix(if (is.numeric(own)) c(own) else paste(own), NROW(own))
    values_of <- function(records) lapply(frame_of(records), plain)
    apart <- Map(rbind, values_of(training), values_of(probes))
    mixed <- values_of(rbind(training, probes))
    if (!isTRUE(all.equal(apart, mixed, 1e-12, check.attributes = FALSE))) {
      stop("A term depends on all the records, as mean(age) does. Write out the number.")
    }
  }

  listed <- function(items) paste0("[", paste(items, collapse = ","), "]")
  number <- function(x) sprintf("%.17g", x)
  text <- function(x) {
    blank <- is.na(as.character(x))
    if (is.numeric(x)) x <- vapply(x, format, "", digits = 15, scientific = FALSE)
    vapply(enc2utf8(replace(as.character(x), blank, "")), function(one) {
      codes <- utf8ToInt(one)
      plain <- codes >= 32 & !codes %in% c(34, 92)
      escaped <- ifelse(plain, intToUtf8(codes, multiple = TRUE), sprintf("\\u%04x", codes))
      paste0('"', paste(escaped, collapse = ""), '"')
    }, "")
  }
  described <- vapply(columns, function(own) {
    levels <- text(own$levels)
    values <- probes[[own$name]]
    values <- if (length(levels)) levels[match(values, own$levels)] else number(values)
    sprintf(
      '{"name":%s,"levels":%s,"cuts":%s,"values":%s}',
      text(own$name), listed(levels), listed(number(own$cuts)), listed(values)
    )
  }, "")
  # Weights may stand for records or tilt the classes, so only the user knows the prevalence.
  prevalence <- if (is.null(fit$call$weights)) number(weighted.mean(fit$y, fit$prior.weights))
  content <- sprintf(
    '{"r_glm":1,"classes":%s,"prevalence":%s,"pairs":%s,"columns":%s,"log_odds":%s}',
    listed(text(if (is.factor(response)) levels(response) else 0:1)),
    if (is.null(prevalence)) "null" else prevalence,
    listed(vapply(pairs, function(pair) listed(text(pair)), "")),
    listed(described), listed(number(log_odds[is.finite(log_odds)]))
  )
  writeLines(content, file, useBytes = TRUE)
  invisible(file)
}
